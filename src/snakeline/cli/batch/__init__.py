"""The command that runs each line of a file on a pool, and goes on where it stopped."""
