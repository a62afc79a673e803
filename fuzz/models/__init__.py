"""Whole models: judging their layers, harvesting their configs, and snapshots."""
