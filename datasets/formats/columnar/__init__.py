"""Parquet and Arrow files, as Hugging Face writes them."""
