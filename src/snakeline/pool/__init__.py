"""`snakeline.Pool`: a dispatcher and its workers, started from a Python program."""
