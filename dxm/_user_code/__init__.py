"""Users' own classes: naming and hashing them, and sending them to workers."""
