"""The default data of each workload, made from a seed."""
