"""Test feedbench with kills, full disks and damaged input, as docs/calibration.md describes."""
