"""A user's fused kernel, and the PyTorch reference that it is judged against."""
