"""An index's segments: reading across them, finding rows in them, and writing them anew."""
