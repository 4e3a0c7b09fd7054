"""Writes the lines of a .kvrec file, which docs/kvrec.md describes."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import stat
import sys
import time
from importlib import metadata
from typing import Any

VERSION = "0.1.0"

_OPENING = b'{"format":"kvrec"'

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def printable(text: str) -> str:
    """Escapes lone surrogates, which a file name or a message can hold but UTF-8 cannot."""
    return text.encode("utf-8", "backslashreplace").decode()


def _version_of(package: str) -> str | None:
    """Does not import the package, since a script may first have to set the variables that it reads."""
    if package in sys.modules:
        return str(sys.modules[package].__version__)
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


class Writer:
    """An open recording. Nothing is buffered, so a line that was written survives the death of the process."""

    def __init__(self, path: str, script: str) -> None:
        self.path = path
        self.counts = {"model": 0, "call": 0}
        if os.path.exists(path) and not os.path.isfile(path):
            raise FileExistsError(f"{path} is not a regular file; choose another name for the recording")
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0), 0o600)
        self._identity = os.fstat(self._file)
        try:
            self._take_over()
            self.write(
                {
                    "format": "kvrec",
                    "version": 1,
                    "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                    "script": printable(script),
                    "recorder": VERSION,
                    "python": platform.python_version(),
                    "torch": _version_of("torch"),
                    "transformers": _version_of("transformers"),
                }
            )
        except BaseException:
            self.close()
            raise

    def _take_over(self) -> None:
        os.lseek(self._file, 0, os.SEEK_SET)
        opening = os.read(self._file, 64)
        if opening and not opening.replace(b" ", b"").startswith(_OPENING):
            raise FileExistsError(f"{self.path} exists and is not a recording; choose another name")
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FileExistsError(f"{self.path} is still being recorded; choose another name") from None
            except OSError:
                pass  # Some network file systems have no locks.
            if stat.S_IMODE(self._identity.st_mode) != 0o600:
                os.fchmod(self._file, 0o600)
        os.ftruncate(self._file, 0)

    def _is_open(self) -> bool:
        """A script may close every descriptor, and one of its own files may then get our number."""
        try:
            return self._file >= 0 and os.path.samestat(os.fstat(self._file), self._identity)
        except OSError:
            return False

    def write(self, record: dict[str, Any]) -> None:
        self.write_line(to_json(record))

    def write_numbered(self, kind: str, fields: dict[str, Any]) -> int:
        """Writes the next `model` or `call`, and gives its number."""
        number, size = self.counts[kind], os.fstat(self._file).st_size
        try:
            self.write({"type": kind, kind: number, **fields})
            self.counts[kind] = number + 1
        except KeyboardInterrupt:
            # The script may go on, and a reader refuses a number that is repeated or left out.
            self.counts[kind] = number + (os.fstat(self._file).st_size > size)
            raise
        return number

    def write_line(self, line: str) -> None:
        if not self._is_open():
            raise OSError(f"{self.path} was closed")
        data = (line + "\n").encode()
        while data:  # A write is short only if the disk is full, and the next one then says so.
            data = data[os.write(self._file, data) :]

    def sync(self) -> None:
        with contextlib.suppress(OSError):  # Not every file system can.
            os.fsync(self._file)

    def close(self) -> None:
        if self._is_open():
            with contextlib.suppress(OSError):
                os.close(self._file)
        self._file = -1
