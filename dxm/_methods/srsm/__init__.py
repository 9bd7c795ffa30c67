"""SRSM and kernel SRSM, with their dictionary and calibration."""
