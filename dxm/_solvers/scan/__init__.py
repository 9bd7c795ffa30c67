"""Exact search at the speed of memory: a scan of fixed-point copies bounds every score."""
