"""Whether each installed framework reaches a GPU, and why not."""
