"""LMDB, and the pickles that it often holds."""
