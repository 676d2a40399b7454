"""The experiments of `feedbench diagnose`: each launch is made only if a question needs it."""
