"""Zarr stores, on a disk or in a bucket: versioned, checksummed and free of pickle."""
