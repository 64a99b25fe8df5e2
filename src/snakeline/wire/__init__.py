"""Move bytes: HTTP/1.1, HTTP/2, gRPC framing, WebSocket tunnels, bodies and their limits.

Everything here is a callback on an asyncio protocol. There is no task for each request, because
one would cost more than all the rest of the path.
"""
