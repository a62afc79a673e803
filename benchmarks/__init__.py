"""The figures in docs/measurements.md. `make bench` runs them all."""
