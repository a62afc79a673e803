"""What users call from the tests of their own kernels."""
