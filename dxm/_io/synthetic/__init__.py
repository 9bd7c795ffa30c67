"""Synthetic features at a real collection's size."""
