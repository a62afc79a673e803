"""Arithmetic on a value and its radius: how far correct rounding may have moved it."""
