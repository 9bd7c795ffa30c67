"""From raw images and texts to features. An encoder's state is a plain tree, free of pickle."""
