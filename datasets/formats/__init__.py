"""A module for each way of storing samples. `datasets.detect` chooses among them."""
