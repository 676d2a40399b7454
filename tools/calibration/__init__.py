"""Measure feedbench against known truths. docs/calibration.md holds the figures."""
