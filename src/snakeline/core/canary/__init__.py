"""Compare a new revision's workers with the old ones, on the requests that really come."""
