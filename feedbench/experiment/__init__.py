"""Launch loaders until a question is decided. All of it runs in the command's process."""
