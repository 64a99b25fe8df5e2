"""Simulate workloads, analyse logs, and probe an endpoint."""
