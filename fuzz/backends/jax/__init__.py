"""JAX, jitted."""
