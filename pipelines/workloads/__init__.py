"""How a rank turns records into batches: each workload's fast code, and a NumPy reference."""
