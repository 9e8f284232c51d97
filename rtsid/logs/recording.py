"""The recording format: a msgpack header, then checksummed blocks that are only ever appended."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import msgspec
import numpy as np
from numpy.typing import NDArray

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.overview import Histogram, Tally
from rtsid.logs.records import payloads
from rtsid.model.experience import Experience
from rtsid.rig import Rig

MAGIC = msgpack.packb("rtsid recording")
VERSION = 2
TICK_COLUMNS = ("time_s", "missed", "lateness_us", "compute_us")
_DOUBLE_BYTES = 8
_PIECE_BYTES = 1 << 20
_BRIEF_BYTES = 8 << 20  # of the newest samples, and of the newest ticks
_EVENTS_KEPT = 5000  # from each end


class Header(msgspec.Struct, frozen=True):
    """The first record of each file: what it takes to repeat the run's fit."""

    rig: Rig
    angles: tuple[str, ...] = ()
    lags: int | None = None
    parameters: tuple[str, ...] = ()
    plant: str | None = None
    started: str = ""
    experience: Experience | None = None
    """What the run knew when it began. Only the first file has it."""
    part: int = 1
    """A long recording goes on in further files."""
    samples_before: int = 0
    """The whole samples in the earlier files."""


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
class RecordedRows:
    """A stretch of a run's samples and ticks."""

    time_s: Floats
    gap: NDArray[np.bool_]
    """True where samples were lost before the row."""
    y: Floats
    u: Floats
    ticks: dict[str, Floats]
    commands: Floats
    parameters: dict[str, Floats]

    @classmethod
    def of(cls, header: Header, samples: Floats, ticks: Floats) -> RecordedRows:
        timing, commands, parameters = np.hsplit(ticks, len(TICK_COLUMNS) + np.array([0, len(header.rig.driven)]))
        by_name = (
            dict(zip(TICK_COLUMNS, timing.T, strict=True)),
            dict(zip(header.parameters, parameters.T, strict=True)),
        )
        return cls(*_split_samples(samples, header.rig), by_name[0], commands, by_name[1])


class Overview:
    """Figures of the whole run, in bounded memory however long it was."""

    def __init__(self, header: Header) -> None:
        self.signals = Tally(len(header.rig.outputs) + len(header.rig.inputs))
        self.ticks = Tally(len(TICK_COLUMNS) + len(header.parameters))
        """TICK_COLUMNS, then the parameters."""
        self.timing = {"compute_us": Histogram(), "lateness_us": Histogram()}
        self.gaps = 0

    def add(self, rows: RecordedRows) -> None:
        self.gaps += int(np.count_nonzero(rows.gap[0 if self.signals.rows else 1 :]))
        self.signals.add(np.hstack([rows.y, rows.u]))
        self.ticks.add(np.column_stack([*rows.ticks.values(), *rows.parameters.values()]))
        for name, histogram in self.timing.items():
            histogram.add(rows.ticks[name])

    def against_time(self, name: str, header: Header) -> tuple[Floats, Floats]:
        """The outline of one of TICK_COLUMNS or of a parameter."""
        return self.ticks.outline(0)[1], self.ticks.outline([*TICK_COLUMNS, *header.parameters].index(name))[1]


@dataclass(frozen=True)
class Recording(RecordedRows):
    """If it was read to be `brief`, its own rows may be only the newest."""

    header: Header
    dt: float
    """The measured sample time. Estimators are built with `header.rig.dt`, and the model then gets this one."""
    events: list[tuple[float, str]]
    """Of very many, the first and the last."""
    ending: dict[str, Any] | None
    """The run's summary, or None if the run is still going or was cut off."""
    notes: list[str]
    """What is missing from the file."""
    overview: Overview
    files: list[tuple[StrPath, int]]
    """Each with the bytes that were read. The last file of a run that is still going has grown since."""

    @property
    def sound_samples(self) -> int | None:
        """If a sensor failed: how many whole samples came before that."""
        sound = (self.ending or {}).get("sound_samples")
        return max(sound - self.header.samples_before, 1) if isinstance(sound, int) and sound > 0 else None

    @property
    def is_excerpt(self) -> bool:
        return len(self.y) < self.overview.signals.rows or len(self.commands) < self.overview.ticks.rows

    def pieces(self) -> Iterator[RecordedRows]:
        """All the rows, from the file again if need be."""
        if not self.is_excerpt:
            yield self
            return
        yield from (RecordedRows.of(self.header, *tables) for tables in _Reader(self.header, self.files).tables())

    def history(self, name: str) -> tuple[Floats, Floats]:
        """Times and values of one of TICK_COLUMNS or of a parameter. Of a long run, an outline that ends as it did."""
        times, values = self.ticks["time_s"], self.parameters[name] if name in self.parameters else self.ticks[name]
        if not self.is_excerpt:
            return times, values
        outline = self.overview.against_time(name, self.header)
        return np.append(outline[0], times[-1:]), np.append(outline[1], values[-1:])


def encode_header(header: Header) -> bytes:
    return bytes(MAGIC + msgpack.packb(VERSION) + encode_record(header))


def encode_record(record: Header | Block) -> bytes:
    payload = msgspec.msgpack.encode(record)
    return msgspec.msgpack.encode((zlib.crc32(payload), payload))


def sample_rows(samples: bytes | bytearray, rig: Rig) -> tuple[Floats, NDArray[np.bool_], Floats, Floats]:
    """Time, gap, outputs and inputs."""
    return _split_samples(np.frombuffer(samples, "<f8").reshape(-1, 2 + len(rig.outputs) + len(rig.inputs)), rig)


def _split_samples(rows: Floats, rig: Rig) -> tuple[Floats, NDArray[np.bool_], Floats, Floats]:
    inputs_from = 2 + len(rig.outputs)
    return rows[:, 0], rows[:, 1] != 0, rows[:, 2:inputs_from], rows[:, inputs_from:]


def is_recording(path: StrPath) -> bool:
    if not Path(path).is_file():
        return False
    with _open(path) as file:
        return bool(file.read(len(MAGIC)) == MAGIC)


def part_path(first: StrPath, part: int) -> Path:
    """The number comes last, so that `*.rec` names each recording once."""
    return Path(first if part == 1 else f"{first}.{part}")


def later_parts(first: StrPath) -> list[Path]:
    found = Path(first).parent.glob(f"{glob.escape(Path(first).name)}.*")
    return [
        path for path in found if path.suffix[1:].isdecimal() and path.stem == Path(first).name and is_recording(path)
    ]


def read_recording(
    path: StrPath, brief: bool = False, progress: Callable[[float], None] = lambda share: None
) -> Recording:
    """From this file to the run's last. With `brief`, a long one takes a bounded amount of memory."""
    header, files = _files(path)
    reader = _Reader(header, files)
    overview, kept = Overview(header), (deque[Floats](), deque[Floats]())
    for tables in reader.tables():
        overview.add(RecordedRows.of(header, *tables))
        for pieces, table in zip(kept, tables, strict=True):
            pieces.extend([table] if len(table) or not pieces else [])
            while brief and len(pieces) > 1 and sum(piece.nbytes for piece in pieces) > _BRIEF_BYTES:
                pieces.popleft()
        progress(min(reader.bytes_read / sum(size for _, size in files), 1))
    rows, last = RecordedRows.of(reader.header, *map(np.concatenate, kept)), reader.last
    events = [*reader.first_events, *reader.last_events]
    return Recording(
        **vars(rows),
        header=reader.header,
        dt=last.dt,
        events=events,
        ending=last.ending,
        notes=reader.notes(),
        overview=overview,
        files=files,
    )


def _files(path: StrPath) -> tuple[Header, list[tuple[StrPath, int]]]:
    """The header, and the path and size of this file and of each that continues it."""
    header, size = _header_and_size(path)
    first, files = str(path).removesuffix(f".{header.part}" * (header.part > 1)), [(path, size)]
    with contextlib.suppress(InputError):  # there is no further file, or a power cut left it without a header
        for part in itertools.count(header.part + 1):
            following, size = _header_and_size(part_path(first, part))
            if (following.started, following.rig, following.part) != (header.started, header.rig, part):
                break
            files.append((part_path(first, part), size))
    return header, files


def _header_and_size(path: StrPath) -> tuple[Header, int]:
    with _open(path) as file:
        size = os.fstat(file.fileno()).st_size
        return _read_header(file, path, size)[0], size


class _Reader:
    """One pass through a recording's files."""

    def __init__(self, header: Header, files: list[tuple[StrPath, int]]) -> None:
        self.header, self._files, self.bytes_read = header, files, 0
        rig = self.header.rig
        self._widths = (
            2 + len(rig.outputs) + len(rig.inputs),
            len(TICK_COLUMNS) + len(rig.driven) + len(self.header.parameters),
        )
        self.last = Block(-1, rig.dt, b"", b"", [])
        self.first_events: list[tuple[float, str]] = []
        self.last_events: deque[tuple[float, str]] = deque(maxlen=_EVENTS_KEPT)
        self._rows = self._drops = self._damages = self._first_damage = 0

    def tables(self) -> Iterator[tuple[Floats, Floats]]:
        """Samples and ticks, a piece at a time."""
        samples, ticks, lost, damaged = bytearray(), bytearray(), False, False
        row_bytes = _DOUBLE_BYTES * self._widths[0]
        for block in _blocks(self._records(), row_bytes, _DOUBLE_BYTES * self._widths[1]):
            if block is None or block.number <= self.last.number:
                self._first_damage = self._first_damage if self._damages else self._rows
                self._damages, damaged = self._damages + (not damaged), True
                continue
            if block.number != self.last.number + 1 and (self.last.number >= 0 or self.header.part == 1):
                self._drops, lost = self._drops + (not (damaged or lost)), True
            start, self.last = len(samples), block
            samples += block.samples
            ticks += block.ticks
            if block.samples:
                if lost:
                    struct.pack_into("<d", samples, start + _DOUBLE_BYTES, 1)  # the first row's gap
                self._rows, lost, damaged = self._rows + len(block.samples) // row_bytes, False, False
            for event in block.events:
                (self.first_events if len(self.first_events) < _EVENTS_KEPT else self.last_events).append(event)
            if len(samples) + len(ticks) > _PIECE_BYTES:
                yield self._tables(samples, ticks)
                samples, ticks = bytearray(), bytearray()
        yield self._tables(samples, ticks)

    def notes(self) -> list[str]:
        notes = [f"it starts in mid-run, with file {self.header.part} of the recording."] * (self.header.part > 1)
        if self._drops:
            notes.append(f"{self._drops} stretches are missing, because the disk was full or too slow.")
        if self._damages:
            places = "1 place," if self._damages == 1 else f"{self._damages:,} places, first"
            notes.append(f"the file is damaged in {places} after {self._first_damage:,} samples. The rest is read.")
        if self.last.ending is None:
            notes.append(f"the run is still going or was cut off. Its {self._rows:,} samples so far are whole.")
        return notes

    def _records(self) -> Iterator[bytes | None]:
        for path, size in self._files:
            with _open(path) as file:
                before = self.bytes_read
                for payload in _read_header(file, path, size)[1]:
                    self.bytes_read = before + file.tell()
                    yield payload

    def _tables(self, samples: bytearray, ticks: bytearray) -> tuple[Floats, Floats]:
        return np.frombuffer(samples, "<f8").reshape(-1, self._widths[0]), np.frombuffer(ticks, "<f8").reshape(
            -1, self._widths[1]
        )


def _open(path: StrPath) -> BinaryIO:
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def _read_header(file: BinaryIO, path: StrPath, size: int) -> tuple[Header, Iterator[bytes | None]]:
    """The header, and the payloads of the records that follow it."""
    if file.read(len(MAGIC)) != MAGIC:
        raise InputError(f"{path} is not a recording. `rtsid run --record FILE` makes one.")
    version = file.read(1)
    if version and not 1 <= version[0] <= VERSION:
        raise InputError(f"{path} has recording format {version[0]}, and this rtsid reads {VERSION}. Upgrade rtsid.")
    records = payloads(file, size)
    try:
        return msgspec.msgpack.decode(next(records, None) or b"", type=Header), records
    except (msgspec.DecodeError, ValueError) as error:
        raise InputError(f"{path} is cut off or damaged in its header, before the first sample.") from error


def _blocks(records: Iterator[bytes | None], sample_bytes: int, tick_bytes: int) -> Iterator[Block | None]:
    """Decode each record. None stands for damage."""
    decoder = msgspec.msgpack.Decoder(Block)
    for payload in records:
        try:
            block = decoder.decode(payload or b"")
        except (msgspec.DecodeError, RecursionError, ValueError):
            yield None
            continue
        whole = not (len(block.samples) % sample_bytes or len(block.ticks) % tick_bytes) and 0 < block.dt < np.inf
        yield block if whole else None
