"""The waiting tickets, their order, and the workers that could serve each."""
