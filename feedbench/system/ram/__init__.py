"""The memory of a tree of processes, with the shared memory that it owns."""
