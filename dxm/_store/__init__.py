"""Zarr stores, on a disk or on S3: versioned, checksummed and free of pickle."""
