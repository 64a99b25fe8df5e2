"""`snakeline demo`: the same workers and load on a shared socket, and then behind snakeline."""
