"""Benchmarks: `make bench`, or `make bench ARGS="cpu idle"` for some of them."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
