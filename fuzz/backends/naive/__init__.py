"""The plain sequential evaluation."""
