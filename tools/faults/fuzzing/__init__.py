"""The inputs, parsers and sandbox of `python -m tools.faults fuzz`."""
