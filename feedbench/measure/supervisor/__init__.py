"""Runs in the supervisor: starts the ranks, steps their devices, samples memory and cleans up."""
