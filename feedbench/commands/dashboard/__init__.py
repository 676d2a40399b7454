"""`feedbench dashboard`: the page of an asv history."""
