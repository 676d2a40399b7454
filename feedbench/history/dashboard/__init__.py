"""`feedbench dashboard`: read asv's results, find what changed, and draw one page."""
