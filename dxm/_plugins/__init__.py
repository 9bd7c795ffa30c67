"""Finding methods and encoders by name, and joining a stored one with its class."""
