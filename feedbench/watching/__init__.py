"""Follow a job that knows nothing of feedbench, and leave it as it is."""
