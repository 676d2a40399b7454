"""What a batch must hold. Each module has the arithmetic twice: quick, and as a NumPy reference."""
