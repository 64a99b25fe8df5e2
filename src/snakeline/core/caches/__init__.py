"""LLM servers' KV caches: what each holds, who may go in, and whose room is kept."""
