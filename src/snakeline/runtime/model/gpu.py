"""Notice when an error has left this process unable to use its GPU."""

import sys
from collections.abc import Callable

from snakeline.runtime.model.failures import text_of

when_lost: Callable[[], None] = lambda: None  # noqa: E731


def check_after(error: BaseException) -> None:
    """After a failed assertion or a bad address in a kernel, every later call would fail too.

    The error's text may quote a caller's, so it only says when to ask the GPU itself.
    """
    torch = sys.modules.get("torch")
    if torch is not None and "CUDA" in text_of(error):
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except Exception:
            print("the GPU cannot be used again in this process, so it stops", file=sys.stderr)
            when_lost()
