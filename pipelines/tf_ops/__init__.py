"""The workloads in TensorFlow's own ops: `FIELDS`, `decode`, `augment` and `batch` in each."""
