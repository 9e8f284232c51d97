"""The recording format: a msgpack header, then checksummed blocks that are only ever appended."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import msgspec
import numpy as np
from numpy.typing import NDArray

from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.records import payloads
from rtsid.rig import Rig

MAGIC = msgpack.packb("rtsid recording")
VERSION = 1
TICK_COLUMNS = ("time_s", "missed", "lateness_us", "compute_us")

Floats = NDArray[np.float64]


class Header(msgspec.Struct, frozen=True):
    rig: Rig
    angles: tuple[str, ...] = ()
    lags: int | None = None
    parameters: tuple[str, ...] = ()
    plant: str | None = None
    started: str = ""


class Block(msgspec.Struct, array_like=True):
    """About a tenth of a second of a run. `samples` and `ticks` are rows of little-endian doubles."""

    number: int
    dt: float
    samples: bytes
    """time_s, gap, the outputs, the inputs"""
    ticks: bytes
    """TICK_COLUMNS, the command (NaN if none was sent), the discerned parameters"""
    events: list[tuple[float, str]]
    ending: dict[str, Any] | None = None


@dataclass(frozen=True)
class Recording:
    header: Header
    dt: float
    """The measured sample time. Estimators are built with `header.rig.dt`, and the model then gets this one."""
    time_s: Floats
    gap: NDArray[np.bool_]
    """True where samples were lost before the row."""
    y: Floats
    u: Floats
    ticks: dict[str, Floats]
    commands: Floats
    parameters: dict[str, Floats]
    events: list[tuple[float, str]]
    ending: dict[str, Any] | None
    """The run's summary, or None if the run is still going or was cut off."""
    notes: list[str]
    """What is missing from the file."""

    @property
    def sound_samples(self) -> int | None:
        """If a sensor failed: how many whole samples came before that."""
        sound = (self.ending or {}).get("sound_samples")
        return sound if isinstance(sound, int) and sound > 0 else None


def encode_header(header: Header) -> bytes:
    return bytes(MAGIC + msgpack.packb(VERSION) + encode_record(header))


def encode_record(record: Header | Block) -> bytes:
    payload = msgspec.msgpack.encode(record)
    return msgspec.msgpack.encode((zlib.crc32(payload), payload))


def sample_rows(samples: bytes | bytearray, rig: Rig) -> tuple[Floats, NDArray[np.bool_], Floats, Floats]:
    """Time, gap, outputs and inputs."""
    inputs_from = 2 + len(rig.outputs)
    rows = np.frombuffer(samples, "<f8").reshape(-1, inputs_from + len(rig.inputs))
    return rows[:, 0], rows[:, 1] != 0, rows[:, 2:inputs_from], rows[:, inputs_from:]


def is_recording(path: StrPath) -> bool:
    if not Path(path).is_file():
        return False
    with _open(path) as file:
        return bool(file.read(len(MAGIC)) == MAGIC)


def read_recording(path: StrPath) -> Recording:
    with _open(path) as file:
        header, records = _read_header(file, path)
        rig, notes, events = header.rig, [], []
        sample_bytes = 8 * (2 + len(rig.outputs) + len(rig.inputs))
        tick_width = len(TICK_COLUMNS) + len(rig.driven) + len(header.parameters)
        samples, ticks, losses, damages = bytearray(), bytearray(), set(), set()
        last = Block(-1, rig.dt, b"", b"", [])
        for block in _blocks(records, sample_bytes, 8 * tick_width):
            if block is None or block.number <= last.number:
                damages.add(len(samples) // sample_bytes)
                continue
            if block.number != last.number + 1:
                losses.add(len(samples) // sample_bytes)
            samples += block.samples
            ticks += block.ticks
            events += block.events
            last = block

    time_s, gap, y, u = sample_rows(samples, rig)
    gap[[row for row in losses if row < len(gap)]] = True
    if dropped := losses - damages:
        notes.append(f"{len(dropped)} stretches are missing, because the disk was full or too slow.")
    if damages:
        places = "1 place," if len(damages) == 1 else f"{len(damages):,} places, first"
        notes.append(f"the file is damaged in {places} after {min(damages):,} samples. The rest is read.")
    if last.ending is None:
        notes.append(f"the run is still going or was cut off. Its {len(y):,} samples so far are whole.")
    table = np.frombuffer(ticks, "<f8").reshape(-1, tick_width)
    timing, commands, parameters = np.hsplit(table, [len(TICK_COLUMNS), len(TICK_COLUMNS) + len(rig.driven)])
    return Recording(
        header, last.dt, time_s, gap, y, u, dict(zip(TICK_COLUMNS, timing.T, strict=True)), commands,
        dict(zip(header.parameters, parameters.T, strict=True)), events, last.ending, notes,
    )  # fmt: skip


def _open(path: StrPath) -> BinaryIO:
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def _read_header(file: BinaryIO, path: StrPath) -> tuple[Header, Iterator[bytes | None]]:
    if file.read(len(MAGIC)) != MAGIC:
        raise InputError(f"{path} is not a recording. `rtsid run --record FILE` makes one.")
    version = file.read(1)
    if version and version[0] != VERSION:
        raise InputError(f"{path} has recording format {version[0]}, and this rtsid reads {VERSION}. Upgrade rtsid.")
    records = payloads(file)
    try:
        return msgspec.msgpack.decode(next(records, None) or b"", type=Header), records
    except (msgspec.DecodeError, ValueError) as error:
        raise InputError(f"{path} is cut off or damaged in its header, before the first sample.") from error


def _blocks(records: Iterator[bytes | None], sample_bytes: int, tick_bytes: int) -> Iterator[Block | None]:
    """None stands for damage."""
    decoder = msgspec.msgpack.Decoder(Block)
    for payload in records:
        try:
            block = decoder.decode(payload or b"")
        except (msgspec.DecodeError, RecursionError, ValueError):
            yield None
            continue
        whole = not (len(block.samples) % sample_bytes or len(block.ticks) % tick_bytes) and 0 < block.dt < np.inf
        yield block if whole else None
