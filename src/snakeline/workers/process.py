"""A child process that shows its output and never outlives snakeline."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import subprocess
import threading
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from snakeline.core.text import inert

Show = Callable[[str], None]

LINES_KEPT = 20
LONGEST_LINE = 64 * 1024

# Colours, and the codes with which progress bars redraw, would be clutter if they were spelt out.
# They cannot be passed on either, since a server's own look just like those of its callers.
_DECORATION = re.compile(r"\x1b\[(?:[0-9;:]*[mKAG]|\?25[hl])|\x08")

# The guard leads the child's process group and waits on a pipe. A line on it means "kill what is
# left". If the pipe closes without one, snakeline was killed, and the group gets notice first.
# Where there is a /proc, it also finds the descendants that left the group, by the mark ($1) in
# their environment. It is a shell, not Python, so as to cost next to no memory or time.
_GUARD = r"""
trap '' TERM INT HUP
strays() {
    for file in $(grep -lasF -- "$2" /proc/[0-9]*/environ); do
        pid=${file#/proc/}
        kill -s "$1" "${pid%/environ}"
    done
}
echo
if ! read -r _; then
    kill -s TERM 0
    strays TERM "$1"
    sleep 2
fi
strays KILL "$1"
kill -s KILL 0
"""


class Process:
    """Make one with `start`, and always `stop` it, even after it has exited."""

    def __init__(
        self, child: subprocess.Popen[bytes], guard: subprocess.Popen[bytes], output: _Output
    ) -> None:
        self.pid = child.pid
        self.exited = _exit_of(child)
        self._guard = guard
        self._output = output

    @classmethod
    async def start(
        cls,
        name: str,
        command: Sequence[str],
        env: dict[str, str],
        cwd: Path | None,
        show: Show,
        pass_fds: Sequence[int] = (),
    ) -> Process:
        mark = uuid.uuid4().hex
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "guard", mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            process_group=0,
        )
        try:
            assert guard.stdout is not None
            with guard.stdout:  # Until it has spoken, a signal to the group would end it too.
                await asyncio.to_thread(guard.stdout.read, 1)
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=env | {"SNAKELINE_WORKER_MARK": mark},
                cwd=cwd,
                pass_fds=pass_fds,
                process_group=guard.pid,
            )
        except BaseException:
            with guard:
                guard.kill()
            raise
        return cls(child, guard, _Output(name, child, show))

    @property
    def last_output(self) -> list[str]:
        return list(self._output.last_lines)

    async def finish(self, seconds: float) -> bool:
        """Wait for it to exit and then `stop` it. Return whether it exited by itself in time."""
        try:
            await asyncio.wait([self.exited], timeout=seconds)
            return self.exited.done()
        finally:
            await self.stop(grace=2)

    async def stop(self, grace: float) -> None:
        """Ask it to end, and after `grace` seconds, or at once if cancelled, kill all it left."""
        try:
            if not self.exited.done():
                self._signal(signal.SIGTERM)
                await asyncio.wait([self.exited], timeout=grace)
        finally:
            assert self._guard.stdin is not None
            with suppress(OSError), self._guard.stdin:
                self._guard.stdin.write(b"\n")
            # The child itself may have left the group, or the guard may have been killed.
            if not self.exited.done():
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
            await asyncio.wait([self.exited, _exit_of(self._guard)], timeout=10)
            self._output.close()

    def _signal(self, number: int) -> None:
        # The guard is not reaped until `stop`, so its number cannot have gone to another group.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, number)
            if os.getpgid(self.pid) != self._guard.pid:
                os.kill(self.pid, number)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def _exit_of(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int] = loop.create_future()

    def wait() -> None:
        status = process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(exited.set_result, status)

    threading.Thread(target=wait, daemon=True).start()
    return exited


class _Output:
    """Shows each line of a child's output, made inert, under its name."""

    def __init__(self, name: str, child: subprocess.Popen[bytes], show: Show) -> None:
        assert child.stdout is not None
        self.last_lines: deque[str] = deque(maxlen=LINES_KEPT)
        self._name = name
        self._show = show
        self._pipe = child.stdout
        self._unfinished = b""
        os.set_blocking(self._pipe.fileno(), False)
        asyncio.get_running_loop().add_reader(self._pipe.fileno(), self._read)

    def close(self) -> None:
        """Show what is still in the pipe, and read no more."""
        for _ in range(32):  # Bounded, in case a stray descendant is still writing.
            if self._pipe.closed or not self._read():
                break
        self._end()

    def _read(self) -> bool:
        try:
            data = os.read(self._pipe.fileno(), 64 * 1024)
        except BlockingIOError:
            return False
        if not data:
            self._end()
            return False
        # Progress bars redraw with a bare carriage return; one at the very end may be half a CRLF.
        *lines, self._unfinished = re.split(rb"\r?\n|\r(?!\Z)", self._unfinished + data)
        if len(self._unfinished) >= LONGEST_LINE:
            lines.append(self._unfinished)
            self._unfinished = b""
        for line in lines:
            self._emit(line)
        return True

    def _end(self) -> None:
        if not self._pipe.closed:
            asyncio.get_running_loop().remove_reader(self._pipe.fileno())
            self._pipe.close()
            if self._unfinished:
                self._emit(self._unfinished.rstrip(b"\r"))

    def _emit(self, line: bytes) -> None:
        text = inert(_DECORATION.sub("", line.decode(errors="replace")))
        self.last_lines.append(text)
        self._show(f"[{self._name}] {text}")
