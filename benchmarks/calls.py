"""A light client, so that the client is not what is measured."""

import asyncio
import json
import re
import time


class Client:
    """Keeps connections alive and reuses the latest, as common HTTP clients do."""

    LONGEST_IDLE = 2.0  # Well inside BentoML's five seconds.
    TIMEOUT = 120

    def __init__(self, port, keep_alive=True):
        self._port = port
        self._keep_alive = keep_alive
        self._idle = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    async def predict(self, seconds):
        """The worker's answer, with `wait`: from sending the call to the start of its work."""
        sent = time.time()
        answer = await self.post("/predict", seconds=seconds)
        return answer | {"wait": answer["started"] - sent}

    async def post(self, path, headers=None, **arguments):
        reader, writer = await self._connection()
        body = json.dumps(arguments).encode()
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
        writer.write(
            b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"%bContent-Length: %d\r\n\r\n%b" % (path.encode(), lines.encode(), len(body), body)
        )
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), self.TIMEOUT)
        if not head.startswith(b"HTTP/1.1 200"):
            writer.close()
            raise RuntimeError(f"a call failed: {head!r}")
        if length := re.search(rb"(?i)content-length: *(\d+)", head):
            answer = json.loads(await reader.readexactly(int(length[1])))
        else:  # Ray sends it as one chunk.
            answer = json.loads((await reader.readuntil(b"\r\n0\r\n\r\n")).split(b"\r\n")[1])
        if self._keep_alive:
            self._idle.append((time.monotonic(), reader, writer))
        else:
            writer.close()
        return answer

    def close(self):
        while self._idle:
            self._idle.pop()[2].close()

    async def _connection(self):
        if self._idle and time.monotonic() - self._idle[-1][0] < self.LONGEST_IDLE:
            return self._idle.pop()[1:]
        self.close()
        return await asyncio.open_connection("127.0.0.1", self._port)


async def open_loop(send, calls):
    """Sends each call at its `arrival`, whether or not the earlier ones have been answered."""
    began, sent = time.monotonic(), []
    for call in calls:
        await asyncio.sleep(began + call.arrival - time.monotonic())
        sent.append(asyncio.create_task(send(call)))
    return await asyncio.gather(*sent)


async def closed_loop(send, calls, callers):
    """Each caller sends the next call once its last is answered. The earliest answer is first."""
    left, answers = iter(calls), []

    async def caller():
        for call in left:
            answers.append(await send(call))

    await asyncio.gather(*(caller() for _ in range(callers)))
    return answers


def spread(answers):
    return [sum(answer["worker"] == index for answer in answers) for index in (1, 2, 3, 4)]


def shown(counts):
    return " / ".join(map(str, counts))


async def warm_up(port):
    """A worker's first calls are slow, whoever sends them."""
    client = Client(port, keep_alive=False)
    await asyncio.gather(*(client.predict(0.02) for _ in range(16)))
