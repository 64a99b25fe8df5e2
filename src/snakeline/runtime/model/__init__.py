"""The server round a plain class or function."""
