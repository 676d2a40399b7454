"""Launch loaders until a question is decided."""
