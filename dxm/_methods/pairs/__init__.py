"""Finding the item and not only its class: a space in which pairs lie close."""
