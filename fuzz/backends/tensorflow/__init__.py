"""TensorFlow, run eagerly."""
