"""The steps of `predict`, and of its audit."""
