"""Run the core on asyncio: give it the time, and carry out its commands."""
