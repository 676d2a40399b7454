"""The asv suites. A class names its cells and options, and inherits its metrics."""
