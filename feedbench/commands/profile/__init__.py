"""`feedbench profile`: where a step's and a sample's time goes."""
