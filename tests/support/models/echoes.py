"""Models that put their callers' text where an operator reads it."""


def complain(text: str) -> None:
    print(f"got {text}", flush=True)
    try:
        raise KeyError("inner")
    except KeyError as cause:
        error = ValueError(f"cannot read {text}")
        error.add_note(text)
        raise error from cause


async def app(scope, receive, send):
    if scope["type"] == "http":
        raise ValueError((await receive())["body"].decode())


class Stillborn:
    def __init__(self, text):
        raise ValueError(text)

    def __call__(self) -> None: ...
