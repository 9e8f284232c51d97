"""The framed protocol's bytes: `0x00 COBS(msgpack + CRC-16) 0x00`. docs/protocol.md describes the messages."""

from __future__ import annotations

from binascii import crc_hqx
from enum import IntEnum

import msgspec
from cobs import cobs
from msgpack import Packer
from msgspec.structs import astuple

SEQUENCE_WRAP, TIME_WRAP = 1 << 16, 1 << 32  # the board counts samples in 16 bits, and microseconds in 32
VERSION = 1
_SHORTEST_CHECKED = 4  # bytes: an array's head, its tag and the CRC
_FIXARRAY = 9  # the high four bits of the first byte of a short array in MessagePack
LONGEST_FRAME = 128
MOST_SIGNALS = 8


class Role(IntEnum):
    OUTPUT = 0
    INPUT = 1
    """Driven by the host, and learned from."""
    OBSERVED = 2
    """An input that the board sets by itself."""
    COMMAND = 3
    """Driven by the host but not learned from: the set-point or dither of a controller on the board."""


class State(IntEnum):
    DISARMED = 0
    ARMED = 1
    TIMED_OUT = 2


class Greeting(msgspec.Struct, tag=0, array_like=True, frozen=True):
    """One signal's description."""

    version: int
    period_us: int
    timeout_us: int
    count: int
    index: int
    role: int
    name: str
    unit: str
    low: float
    high: float
    safe: float


class Sample(msgspec.Struct, tag=1, array_like=True):
    sequence: int
    time_us: int
    state: int
    values: list[float]


class Arm(msgspec.Struct, tag=2, array_like=True):
    sequence: int
    values: list[float]


class Command(msgspec.Struct, tag=3, array_like=True):
    values: list[float]


class Stop(msgspec.Struct, tag=4, array_like=True):
    pass


class Stamp(msgspec.Struct, tag=5, array_like=True):
    """Goes before an arm or a command in a datagram, so that the board can tell one that is late or replayed."""

    sequence: int
    count: int


class TwinSample(msgspec.Struct, tag=6, array_like=True):
    """A twin's readings, for one step of the controller on the board."""

    step: int
    values: list[float]


class TwinAnswer(msgspec.Struct, tag=7, array_like=True):
    step: int
    values: list[float]


class Foreign(msgspec.Struct):
    """A greeting in another version of the protocol."""

    version: int


Message = Greeting | Sample | Arm | Command | Stop | Stamp | TwinSample | TwinAnswer
_pack = Packer(use_single_float=True).pack  # a double has 32 bits on AVR
_unpack = msgspec.msgpack.Decoder(Message).decode


def encode(message: Message) -> bytes:
    return wrap(_pack((message.__struct_config__.tag, *astuple(message))))


def wrap(payload: bytes) -> bytes:
    # The leading zero ends whatever noise came before, so that it costs no good frame.
    return b"\0" + cobs.encode(payload + crc_hqx(payload, 0xFFFF).to_bytes(2, "big")) + b"\0"


def decode(frame: bytes) -> Message | Foreign | None:
    """The message between two zeros, or None if it is damaged."""
    try:
        checked = cobs.decode(frame)
        if len(frame) > LONGEST_FRAME or len(checked) < _SHORTEST_CHECKED or crc_hqx(checked, 0xFFFF):
            return None
        if checked[0] >> 4 == _FIXARRAY and checked[1] == 0 and checked[2] != VERSION:
            return Foreign(checked[2])
        message: Message = _unpack(checked[:-2])
    except (cobs.DecodeError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    return message


class FrameReader:
    """Splits a stream into messages, in bounded memory. A damaged frame comes out as None."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[Message | Foreign | None]:
        *frames, rest = (self._rest + data).split(b"\0")
        self._rest = rest[: LONGEST_FRAME + 1]
        return [decode(frame) for frame in frames if frame]
