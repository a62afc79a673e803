"""Keeping what a run finds: the output folder and the corpus."""
