"""`feedbench run`: one launch of one loader. All of it runs in the command's process."""
