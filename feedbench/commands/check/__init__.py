"""`feedbench check`: compare the working tree with another commit, in pairs of launches."""
