"""The retrieval methods, one a file, and what they share."""
