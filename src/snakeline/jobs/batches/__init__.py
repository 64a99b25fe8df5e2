"""OpenAI's files and batches. Each line of a batch is a job."""
