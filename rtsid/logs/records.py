"""The checksummed records of a recording, found again after damage."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

LARGEST_BLOCK_BYTES = 20 << 20  # a header may hold the 16 MiB of a model's samples

# In msgpack: an array of two, an unsigned checksum, and the length of a bin.
_START = re.compile(rb"\x92(?:([\x00-\x7f])|\xcc(.)|\xcd(..)|\xce(.{4}))(?:\xc4(.)|\xc5(..)|\xc6(.{4}))", re.S)
_LONGEST_START = 11
_SEARCHED_BYTES = 1 << 16
# A file that is all false starts would be read again for each of them.
_MOST_REREADS = 64


def payloads(file: BinaryIO, size: int) -> Iterator[bytes | None]:
    """Each whole record's payload, and None for each damaged stretch. A last record that is unfinished is no damage."""
    at = file.tell()
    damaged, unfinished, reread = False, False, 0
    while at < size and reread <= _MOST_REREADS * size:
        file.seek(at)
        head = file.read(min(_LONGEST_START, size - at))
        start = _START.match(head)
        checksum, length = map(int.from_bytes, filter(None, start.groups())) if start else (0, 0)
        end = at + start.end() + length if start else at + _LONGEST_START
        if start and 0 < length <= LARGEST_BLOCK_BYTES and end <= size:
            file.seek(end - length)
            if zlib.crc32(payload := file.read(length)) == checksum:
                yield from (None, payload) if damaged else (payload,)
                at, damaged = end, False
                continue
            reread += length
        if not damaged:
            damaged, unfinished = True, end > size
        at = _next_start(file, at + 1, size)
        reread += _LONGEST_START
    if damaged and not unfinished:
        yield None


def _next_start(file: BinaryIO, at: int, size: int) -> int:
    """The search widens, since the next record is usually near and a wiped stretch may be long."""
    width = 4 * _LONGEST_START
    while at < size:
        file.seek(at)
        if found := _START.search(file.read(width + _LONGEST_START)):
            return at + found.start()
        at, width = at + width, min(2 * width, _SEARCHED_BYTES)
    return size
