"""Find out from a server's logs whether requests piled up on some workers."""
