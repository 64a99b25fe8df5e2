"""Decide which ticket runs where.

Nothing here does I/O or reads a clock: events and the time go in, commands come out. Tests
therefore run the very code that serves.
"""
