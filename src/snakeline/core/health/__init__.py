"""Plug-ins that decide what follows from a failure."""
