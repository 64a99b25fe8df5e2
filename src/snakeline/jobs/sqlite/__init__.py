"""The job store in a SQLite file."""
