"""Scenario in, Result out. The modules directly in here run in the command's process."""
