"""Start, probe, scale and drain workers."""
