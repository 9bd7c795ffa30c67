"""Coupled dictionary learning: SliM2 and SCDL."""
