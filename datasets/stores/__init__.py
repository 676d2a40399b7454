"""Where a dataset's bytes lie: on a disk, in an object store, or behind emulated costs."""
