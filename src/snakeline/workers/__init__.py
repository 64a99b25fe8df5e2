"""Start, discover, probe, scale and drain workers."""
