"""Users' files on their way in, and synthetic data."""
