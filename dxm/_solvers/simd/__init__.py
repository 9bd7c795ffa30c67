"""Instructions of the processor that Numba lacks, for the kernels of every solver."""
