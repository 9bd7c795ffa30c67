"""The steps of a benchmark: its splits, its methods, their cells, and the summary."""
