"""Users' own classes: finding, naming and hashing them, and sending them to workers."""
