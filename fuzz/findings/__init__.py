"""What a failure becomes: its triggers, identity and repro, and its status in a known list."""
