"""Keep a launch from changing the user's files, stores and trackers."""
