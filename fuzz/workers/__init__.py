"""The subprocesses that run backends."""
