"""Assemble the parts into a running dispatcher."""
