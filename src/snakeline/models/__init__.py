"""Carry out placement: load and unload models, and read what the workers really hold."""
