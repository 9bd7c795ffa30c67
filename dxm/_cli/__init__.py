"""The command line. A command parses, makes one public call, and prints."""
