"""The asv suites. A class names its `params` and options, and inherits its metrics."""
