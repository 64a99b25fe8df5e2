"""The admin port: status, metrics, probes and the operator's actions."""
