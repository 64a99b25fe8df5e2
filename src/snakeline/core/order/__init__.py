"""Plug-ins that decide who goes next, and who should not wait at all."""
