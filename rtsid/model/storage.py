"""The model file's envelope: msgpack, with a version and a checksum. docs/models.md describes it."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

import msgspec

from rtsid.errors import InputError
from rtsid.model import schema

if TYPE_CHECKING:
    from rtsid.model.model import Model

FORMAT, VERSION = "rtsid-model", schema.VERSION
LARGEST_BYTES = 64 << 20
_SIGNATURE = msgspec.msgpack.encode({"format": FORMAT})[1:]


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    crc32: int
    model: msgspec.Raw


def is_model(head: bytes) -> bool:
    """Whether a file is a model, from its first 32 or more bytes."""
    return head[1:].startswith(_SIGNATURE)


def pack(model: Model) -> bytes:
    body = schema.encode(model)
    return msgspec.msgpack.encode(_File(FORMAT, VERSION, zlib.crc32(body), msgspec.Raw(body)))


def unpack(content: bytes, kind: type[Model], source: str) -> Model:
    """A model from a file's bytes, or an InputError that names `source` and what is wrong with it."""
    if not is_model(content):
        raise InputError(f"{source} is not an rtsid model.")
    if len(content) > LARGEST_BYTES:
        raise InputError(f"{source} is larger than the {LARGEST_BYTES >> 20} MiB that a model may be.")
    try:
        if 1 <= (version := msgspec.msgpack.decode(content, type=_Header).version) <= VERSION:
            file = msgspec.msgpack.decode(content, type=_File)
            if zlib.crc32(file.model) != file.crc32:
                raise ValueError("its checksum is wrong")
            return kind(**schema.decode(file.model, version))
    except (msgspec.MsgspecError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{source} is a damaged model: {error}.") from error
    raise InputError(f"{source} is a model of format {version}, and this rtsid reads up to {VERSION}. Upgrade rtsid.")
