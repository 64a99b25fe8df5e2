"""The routes under /v1/files and /v1/batches."""
