"""Carry a request from its caller to a worker, and the answer back."""
