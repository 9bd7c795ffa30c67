"""The two papers' experiments: what they print, on which data, and ours beside it."""
