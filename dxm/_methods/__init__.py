"""What the built-in methods are built from."""
