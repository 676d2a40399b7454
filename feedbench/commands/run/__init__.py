"""`feedbench run`: one launch of one loader."""
