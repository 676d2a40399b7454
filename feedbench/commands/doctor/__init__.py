"""`feedbench doctor`: check that each installed framework reaches a GPU, and say why not."""
