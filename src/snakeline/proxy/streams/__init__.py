"""gRPC inference streams, on which each request is a ticket of its own."""
