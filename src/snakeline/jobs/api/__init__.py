"""The routes under /jobs/."""
