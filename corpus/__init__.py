"""Saved cases of real faults, shipped with the package."""
