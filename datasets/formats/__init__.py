"""A module for each format. Its `scan` runs in the command, and its Source is read in ranks."""
