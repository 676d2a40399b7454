"""`feedbench inspect`: say what a dataset holds, and which of its files are bad."""
