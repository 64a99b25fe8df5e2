"""The output file. Results are added as they come, so it is also the record of what is done."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from snakeline.cli.batch.lines import Input
from snakeline.settings.errors import SetupError

_NULL = msgspec.Raw(b"null")
_LONGEST_QUOTE = 300


class Response(msgspec.Struct):
    status_code: int
    request_id: str | None
    body: msgspec.Raw


class Result(msgspec.Struct):
    id: str
    custom_id: str
    response: Response | None
    error: msgspec.Raw = _NULL

    @property
    def has_succeeded(self) -> bool:
        return self.response is not None and 200 <= self.response.status_code < 300


read_result = msgspec.json.Decoder(Result).decode


class Results:
    def __init__(self, path: Path, given: Input) -> None:
        self.path, self._given = path, given
        self.succeeded: set[str] = set()
        self.first_failure = ""
        self._offsets: dict[str, int] = {}  # Of each line's latest result.

    def __enter__(self) -> Self:
        try:
            if self.path.exists() and not self.path.is_file():
                raise SetupError(f"-o: {self.path} is no plain file; name one")
            self._file = self.path.open("a+b")
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another snakeline batch is writing {self.path}") from None
        except OSError as error:
            raise self._cannot_write(error) from None
        self._read_earlier()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # A write that failed has been reported already.
            self._file.close()

    def add(self, result: Result) -> None:
        if result.custom_id in self.succeeded:
            return
        number, result.id = self._given.ids[result.custom_id]
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(msgspec.json.encode(result) + b"\n")
            self._file.flush()
        except OSError as error:
            raise self._cannot_write(error) from None
        self._note(result, offset)
        if not (result.has_succeeded or self.first_failure):
            self.first_failure = f"Line {number}: {_cause_of(result)}"

    def put_in_order(self) -> None:
        """This also drops the failures that were retried."""
        real = self.path.resolve()
        fresh = real.with_name(f".{real.name}.sorting")
        try:
            with fresh.open("wb") as file:
                shutil.copymode(real, fresh)
                for custom_id in filter(self._offsets.__contains__, self._given.ids):
                    self._file.seek(self._offsets[custom_id])
                    file.write(self._file.readline())
                file.flush()
                os.fsync(file.fileno())
            fresh.replace(real)
        except OSError as error:
            fresh.unlink(missing_ok=True)
            raise self._cannot_write(error) from None

    def _read_earlier(self) -> None:
        offset = self._file.seek(0)
        for number, text in enumerate(self._file, 1):
            if not text.endswith(b"\n") and b'{"id":"batch_req_'.startswith(text[:17]):
                self._file.truncate(offset)  # The last run was killed as it wrote this.
                return
            try:
                result = read_result(text)
            except msgspec.DecodeError:
                raise self._is_anothers(number) from None
            if result.id == self._given.ids.get(result.custom_id, (0, None))[1]:
                self._note(result, offset)
            elif result.has_succeeded:  # A line that failed may have been mended since.
                raise self._is_anothers(number)
            offset += len(text)

    def _note(self, result: Result, offset: int) -> None:
        self._offsets[result.custom_id] = offset
        if result.has_succeeded:
            self.succeeded.add(result.custom_id)

    def _is_anothers(self, number: int) -> SetupError:
        return SetupError(
            f"{self.path}, line {number}, is no result of {self._given.path} as it is now; "
            "delete that file, or give -o another"
        )

    def _cannot_write(self, error: OSError) -> SetupError:
        return SetupError(f"-o: cannot write {self.path}: {error.strerror}")


def _cause_of(result: Result) -> str:
    answer = result.response
    said = bytes(result.error if answer is None else answer.body)[:_LONGEST_QUOTE]
    return (f"status {answer.status_code}: " if answer else "") + said.decode(errors="replace")
