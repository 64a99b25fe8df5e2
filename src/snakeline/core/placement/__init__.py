"""Decide which models are loaded where, when the workers cannot hold them all."""
