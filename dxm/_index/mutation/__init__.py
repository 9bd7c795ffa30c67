"""The steps by which an index takes rows in, corrects them and removes them."""
