"""Find the records of an id, and tell their stories."""
