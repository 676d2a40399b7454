"""Runs in a loader's processes: finds the stages that a sample goes through, and times them."""
