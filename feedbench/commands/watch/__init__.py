"""`feedbench watch`: record the memory and the end of a job that knows nothing of feedbench."""
