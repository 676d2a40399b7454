"""Real training steps that a rank runs for `--device cpu` and `cuda`: a module per framework."""
