"""The host's GPUs, as the driver sees them."""
