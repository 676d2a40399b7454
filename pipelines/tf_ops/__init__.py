"""The workloads in TensorFlow's ops, for a rank: `FIELDS`, `decode`, `augment`, `batch` in each."""
