"""Checks that are not a search: determinism, equivalent forms, upgrades, explanations."""
