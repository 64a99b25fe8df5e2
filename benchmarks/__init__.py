"""Benchmarks: `make bench`, or `make bench ARGS="cpu idle"` for some of them."""
