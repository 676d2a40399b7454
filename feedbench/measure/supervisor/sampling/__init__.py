"""Follow a launch's memory, cores, GPUs and requests from outside it."""
