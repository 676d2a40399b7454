"""The JSON files that feedbench saves, beside Results, and how they are written."""
