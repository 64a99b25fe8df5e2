"""Learn how many calls a worker runs at once, from when they were sent and when they ended."""
