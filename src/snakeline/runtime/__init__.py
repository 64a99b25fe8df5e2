"""Code that runs inside a worker's process, beside the user's own."""
