"""A folder for each command: its options, its steps, its own analysis and its view.

All of it runs in the command's process.
"""
