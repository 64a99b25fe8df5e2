"""The calls that every replica of an LLM server must get."""
