"""The figures in docs/reference/figures.md, which `make bench` writes."""
