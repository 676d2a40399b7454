"""Runs in a rank, beside the user's loader, and so imports next to nothing."""
