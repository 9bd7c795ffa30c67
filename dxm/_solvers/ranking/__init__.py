"""Kernels that sort a ranking and measure it."""
