"""`snakeline probe`: find out from outside how an endpoint spreads its requests."""
