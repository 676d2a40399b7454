"""Launch ranks, step their devices and sample their processes, to make a Result."""
