"""Whole jobs: their stages, their resumption and their output."""
