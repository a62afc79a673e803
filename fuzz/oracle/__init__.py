"""Verdicts: a backend's outputs against the reference."""
