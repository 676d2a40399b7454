"""`feedbench diagnose`: find leaks and wrong data, launching only when a question needs it."""
