"""Features, labels and parameters in memory: checked once, then in one form."""
