"""One queue for model servers: each request goes to the next free worker."""

# Workers import this package too, so it must not import the dispatcher.
__version__ = "0.1.0"
