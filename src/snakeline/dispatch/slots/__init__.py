"""Remember and explain the workers' slot counts."""
