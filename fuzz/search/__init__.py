"""Finding faults: checking, scheduling, shrinking and grouping."""
