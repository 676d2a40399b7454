"""Generate each workload's default data from a seed. Runs in the command."""
