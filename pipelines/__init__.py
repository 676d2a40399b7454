"""How data is read: the workloads, and a reader for each framework."""
