"""One way to map a function over blocks: in this process, on a laptop or on a cluster."""
