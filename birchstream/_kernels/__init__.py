"""What compiled code is built from: the numba decorators, vectors and threads."""
