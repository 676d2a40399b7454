"""Real training steps, for `--device cpu` and `cuda`: a module for each framework."""
