"""Sampled rounding: running a PyTorch function in float64, with the noise of its own dtypes.

This runs where PyTorch lives. `oracle/sampled.py` reads the runs, and gives the verdict.
"""
