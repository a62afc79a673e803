"""Making a failing case smaller and plainer while it still fails."""
