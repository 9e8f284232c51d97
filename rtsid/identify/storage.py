"""The model file: msgpack, with a version and a checksum. docs/models.md describes it."""

from __future__ import annotations

import zlib
from typing import Any, TypeVar

import msgspec
import numpy as np

from rtsid._trees import FrozenForest
from rtsid.errors import InputError

FORMAT, VERSION = "rtsid-model", 1
LARGEST_BYTES = 64 << 20
_SIGNATURE = msgspec.msgpack.encode({"format": FORMAT})[1:]

T = TypeVar("T")


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    crc32: int
    model: msgspec.Raw


def is_model(head: bytes) -> bool:
    """From the first 32 or more bytes of a file."""
    return head[1:].startswith(_SIGNATURE)


def pack(model: object) -> bytes:
    body = msgspec.msgpack.encode(model, enc_hook=plain)
    return msgspec.msgpack.encode(_File(FORMAT, VERSION, zlib.crc32(body), msgspec.Raw(body)))


def unpack(content: bytes, kind: type[T], source: str) -> T:
    if not is_model(content):
        raise InputError(f"{source} is not an rtsid model.")
    if len(content) > LARGEST_BYTES:
        raise InputError(f"{source} is larger than the {LARGEST_BYTES >> 20} MiB that a model may be.")
    try:
        if (version := msgspec.msgpack.decode(content, type=_Header).version) == VERSION:
            file = msgspec.msgpack.decode(content, type=_File)
            if zlib.crc32(file.model) != file.crc32:
                raise ValueError("its checksum is wrong")
            return msgspec.msgpack.decode(file.model, type=kind, dec_hook=_rich)
    except (msgspec.MsgspecError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{source} is a damaged model: {error}.") from error
    raise InputError(f"{source} is a model of format {version}, and this rtsid reads {VERSION}. Upgrade rtsid.")


def plain(value: Any) -> Any:
    """Arrays as nested lists, and trees as their own stored form."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, FrozenForest):
        return value.to_dict()
    raise InputError(f"a model cannot hold a {type(value).__name__}.")


def _rich(kind: type, value: Any) -> Any:
    if kind is FrozenForest:
        return FrozenForest(value)
    array = np.array(value, dtype=float, ndmin=1)
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    array.flags.writeable = False
    return array
