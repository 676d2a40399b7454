"""Documents to tokenize, and files of tokens."""
