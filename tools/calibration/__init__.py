"""Measure feedbench against known truths.

docs/calibration.md and docs/figures.md hold the figures.
"""
