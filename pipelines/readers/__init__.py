"""A module for each reader. Its `build` is a loader function, called as a user's would be."""
