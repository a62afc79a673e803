"""The loop that checks batches of cases, and the processes that share it."""
