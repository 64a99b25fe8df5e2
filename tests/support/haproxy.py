_START = """
global
    nbthread 1
resolvers default
    nameserver loopback 127.0.0.1:53
defaults
    timeout connect 5s
    timeout client 30s
    timeout server 30s
"""


def haproxy_config(port, *lines):
    """One listener on loopback, which asks no name server outside this machine."""
    lines = [f"bind 127.0.0.1:{port}", *lines]
    return _START + "listen front\n" + "".join(f"    {line}\n" for line in lines)
