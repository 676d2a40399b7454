"""`feedbench tune`: search a loader's settings."""
