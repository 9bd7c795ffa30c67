"""The stages that several commands share."""
