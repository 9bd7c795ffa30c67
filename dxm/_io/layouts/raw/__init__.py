"""Raw images and texts, in the layouts that people keep them in."""
