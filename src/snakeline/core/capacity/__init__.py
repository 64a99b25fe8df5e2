"""Plug-ins that limit how much a worker is sent."""
