"""Decide as one of several dispatchers that share their workers."""
