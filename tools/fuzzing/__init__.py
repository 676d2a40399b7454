"""The parts of `python -m tools.fuzz`."""
