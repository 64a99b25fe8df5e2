"""The routes on which servers say how they are, as opposed to doing work."""

# In the order tried. The value is the status with which such a server says "not yet".
READINESS = {
    "/readyz": 503,  # BentoML
    "/v2/health/ready": 400,  # Triton, MLServer
    "/health": 503,  # vLLM, llama.cpp, LitServe
    "/healthz": 503,
    "/ready": 503,
    "/ping": 503,
}

# GET and HEAD on these take no slot.
USUAL_BYPASS = (
    *READINESS,
    "/livez",
    "/v2/health/live",
    "/metrics",
    "/docs",
    "/docs.json",
    "/openapi.json",
    "/schema.json",
    "/info",
    "/version",
    "/v1/models",
    "/v2",
    "/v2/models/*/config",
    "/v2/models/*/ready",
)
