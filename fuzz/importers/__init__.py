"""Driver lines and logs to cases, and back."""
