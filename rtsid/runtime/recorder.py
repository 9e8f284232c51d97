"""Appends a run's blocks to a file, from another process: an SD card can block a write for half a second."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.recording import Block, Header, encode_header, encode_record
from rtsid.runtime.worker import Worker

_SYNC_EVERY_S = 0.5
_PATIENCE_S = 30.0


class Recorder:
    def __init__(self, path: StrPath, header: Header, say: Callable[[str], None]) -> None:
        self._created = not os.path.lexists(path)
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}.") from error
        self._worker = Worker(append_blocks, descriptor, encode_header(header), descriptors=(descriptor,))
        os.close(descriptor)
        self._path, self._say = path, say
        self._causes: set[str] = set()
        self._told_suspended = False
        self.lost_blocks = 0

    def add(self, block: Block) -> None:
        if not self._worker.send(encode_record(block)):
            self._lose("the disk is too slow" if self._worker.alive else "the recorder has stopped")
        for cause in self._worker.receive():
            self._lose(cause)
        if not self._told_suspended and self._worker.suspended():
            self._told_suspended = True
            self._say(f"the recorder is suspended, so {self._path} gets nothing until it resumes or the run ends.")

    def close(self) -> None:
        for cause in self._worker.finish(_PATIENCE_S):
            self._lose(cause)
        if self._worker.alive:
            self._lose("the disk does not answer")

    def withdraw(self) -> None:
        """For a run that never got a sample: leave the path as it was, so that the next try finds it so."""
        self._worker.finish(patience_s=0)
        if self._created:
            Path(self._path).unlink(missing_ok=True)

    def _lose(self, cause: str) -> None:
        self.lost_blocks += 1
        if cause not in self._causes:
            self._causes.add(cause)
            self._say(f"part of the recording {self._path} is lost: {cause}.")


def append_blocks(blocks: Iterator[bytes], descriptor: int, header: bytes) -> Iterator[str]:
    """Yields the cause of each block's loss. The file always ends on a whole block, so later ones stay readable."""
    size, synced = 0, time.monotonic()
    for block in blocks:
        if not size:  # only now is a file that was there replaced
            _cut(descriptor, 0)
        unwritten = content = block if size else header + block
        try:
            while unwritten:
                unwritten = unwritten[os.write(descriptor, unwritten) :]
            size += len(content)
        except OSError as error:
            _cut(descriptor, size)
            yield str(error.strerror).lower()
        if time.monotonic() - synced > _SYNC_EVERY_S:
            _sync(descriptor)
            synced = time.monotonic()
    _sync(descriptor)


def _cut(descriptor: int, size: int) -> None:
    with contextlib.suppress(OSError):  # a pipe or a device cannot be cut
        os.ftruncate(descriptor, size)


def _sync(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # a pipe or a device cannot be synced
        os.fsync(descriptor)
