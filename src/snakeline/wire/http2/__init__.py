"""HTTP/2, towards callers and towards the gRPC ports of workers."""
