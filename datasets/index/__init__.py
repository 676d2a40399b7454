"""Go from `--data` to an index of its samples. It runs in the command, or in FastLoader."""
