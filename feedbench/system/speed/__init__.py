"""Fixed pieces of work, whose time shows how fast the host is just now."""
