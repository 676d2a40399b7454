"""Show Results."""
