"""`feedbench tune`: search a loader's settings. All of it runs in the command's process."""
