"""`feedbench init`: set up asv in the user's repository."""
