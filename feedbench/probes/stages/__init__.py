"""Find the stages that a sample goes through, and time them."""
