"""A benchmark's result and figures."""
