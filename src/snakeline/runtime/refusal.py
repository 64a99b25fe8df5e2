"""Why a target is not served."""


class Refusal(Exception):
    """It cannot be served, for a reason that needs no traceback. The message is one line."""
