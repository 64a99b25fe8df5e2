"""Scorers, which say where a ticket would finish soonest."""
