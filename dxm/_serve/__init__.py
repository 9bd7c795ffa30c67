"""The web application: a page and an API over an open index."""
