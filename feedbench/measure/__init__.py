"""Scenario in, Result out. Modules directly in here run in the command, or in asv's benchmark."""
