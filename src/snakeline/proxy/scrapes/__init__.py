"""Answer /metrics with the series of all the workers behind a route."""
