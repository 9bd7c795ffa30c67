"""Encoding, ranking and scoring a gallery, for runs, tunings and benchmarks."""
