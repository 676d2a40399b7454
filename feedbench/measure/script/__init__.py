"""Runs in a user's unedited script: finds its training loader, to measure or to profile."""
