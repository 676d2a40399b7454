"""A module for each reader. Its `build` runs in a rank, and is called as a user's loader is."""
