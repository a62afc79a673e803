"""Who is right: bounded arithmetic, ULP distance and verdicts."""
