"""Call a Python pool, and what the two ends of such a call share."""
