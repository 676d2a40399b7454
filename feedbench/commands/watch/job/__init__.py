"""Start the watched job, and pass on its signals and output as if watch were not there."""
