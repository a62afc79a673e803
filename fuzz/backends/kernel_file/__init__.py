"""A user's own kernels, in a Python file."""
