"""Appends a run's blocks to a file, from another process: an SD card can block a write for half a second."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from rtsid.errors import InputError
from rtsid.files import check_writable
from rtsid.logs.recording import Block, Header, encode_header, encode_record, later_parts, part_path, sample_rows
from rtsid.runtime.worker import Worker

FILE_MB = 100.0
_SYNC_EVERY_S = 0.5  # so a power cut costs at most about a second
_PATIENCE_S = 30.0  # at the end, for a disk that makes no progress: an SD card that is erasing takes seconds


@dataclass(frozen=True)
class Destination:
    """A file of `size_mb` is followed by another. Of those, only the newest `keep` stay."""

    path: Path
    size_mb: float = FILE_MB
    keep: int | None = None

    def check(self, overwrite: bool) -> None:
        if not 0 < self.size_mb < math.inf:
            raise InputError(f"the size of a recording's files is a positive number of MB, not {self.size_mb:g}.")
        if self.keep is not None and self.keep < 1:
            raise InputError(f"at least one file of a recording must be kept, not {self.keep}.")
        check_writable(self.path, overwrite)
        for part in later_parts(self.path):
            check_writable(part, overwrite)


class Recorder:
    def __init__(self, destination: Destination, header: Header, say: Callable[[str], None]) -> None:
        path = destination.path
        self._created = not os.path.lexists(path)
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}.") from error
        self._worker = Worker(append_blocks, descriptor, destination, header, descriptors=(descriptor,))
        os.close(descriptor)
        self._path, self._say = path, say
        self._causes: set[str] = set()
        self._told_suspended = False
        self.lost_blocks = 0

    def add(self, block: Block) -> None:
        if not self._worker.send(msgspec.msgpack.encode(block)):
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
            self._path.unlink(missing_ok=True)

    def _lose(self, cause: str) -> None:
        self.lost_blocks += 1
        if cause not in self._causes:
            self._causes.add(cause)
            self._say(f"part of the recording {self._path} is lost: {cause}.")


def append_blocks(blocks: Iterator[bytes], descriptor: int, destination: Destination, header: Header) -> Iterator[str]:
    """Yields the cause of each block's loss. A file always ends on a whole block, so later ones stay readable."""
    size, samples, synced, rolls = 0, 0, time.monotonic(), destination.path.is_file()
    for number, encoded in enumerate(blocks):
        block = msgspec.msgpack.decode(encoded, type=Block)
        if not number:  # only now is a recording that was there replaced
            _cut(descriptor, 0)
            _remove(*later_parts(destination.path))
        if rolls and block.samples and size >= 1e6 * destination.size_mb:
            with contextlib.suppress(OSError):  # then this file grows on
                descriptor, size = _next_file(descriptor, destination, header.part + 1), 0
                header = msgspec.structs.replace(header, experience=None, part=header.part + 1, samples_before=samples)
        unwritten = content = (b"" if size else encode_header(header)) + encode_record(block)
        try:
            while unwritten:
                unwritten = unwritten[os.write(descriptor, unwritten) :]
            size += len(content)
        except OSError as error:
            _cut(descriptor, size)
            yield str(error.strerror).lower()
        samples += int(np.isfinite(np.hstack(sample_rows(block.samples, header.rig)[2:])).all(axis=1).sum())
        if time.monotonic() - synced > _SYNC_EVERY_S:
            _sync(descriptor)
            synced = time.monotonic()
    _sync(descriptor)


def _next_file(descriptor: int, destination: Destination, part: int) -> int:
    following = os.open(part_path(destination.path, part), os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
    _sync(descriptor)
    os.close(descriptor)
    if destination.keep and part > destination.keep:
        _remove(part_path(destination.path, part - destination.keep))
    return following


def _remove(*paths: Path) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()


def _cut(descriptor: int, size: int) -> None:
    with contextlib.suppress(OSError):  # a pipe or a device cannot be cut
        os.ftruncate(descriptor, size)


def _sync(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # a pipe or a device cannot be synced
        os.fsync(descriptor)
