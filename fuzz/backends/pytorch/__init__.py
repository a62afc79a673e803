"""PyTorch, and the libraries that it calls."""
