"""`feedbench compare`: rank several loaders over rounds of launches."""
