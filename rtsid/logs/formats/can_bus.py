"""CAN logs through python-can, decoded by cantools. A signal is `Message.Signal`, as the DBC file has it."""

from __future__ import annotations

import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import can
import cantools
from can.io.blf import BLFParseError

from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.columns.naming import told_apart
from rtsid.logs.formats.limits import brief_cause, check_bytes
from rtsid.logs.formats.messages import Messages, is_wanted
from rtsid.logs.table import ReaderOptions, Table
from rtsid.logs.text.file import TextFile

# By the first byte, since the library goes by the suffix, and candump's files have any.
_READERS: dict[bytes, Any] = {
    b"L": can.BLFReader,
    b"(": can.CanutilsLogReader,
    b"d": can.ASCReader,
    b";": can.TRCReader,
    b"t": can.CSVReader,
}
_MOST_DBC_CHARACTERS = 50_000_000
_MOST_UNPACKED_BYTES = 4_000_000_000


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    """A table for each message of each bus."""
    if reading.dbc is None:
        raise InputError("it is a CAN log. Name the DBC file that describes its frames, with --dbc.")
    known = described(reading.dbc)
    wanted = {key: kind for key, kind in known.items() if _is_wanted(kind.name, reading)}
    units = {f"{kind.name}.{signal.name}": signal.unit or "" for kind in wanted.values() for signal in kind.signals}
    buses: dict[Any, Messages] = defaultdict(Messages)
    names: dict[tuple[str, ...], tuple[str, ...]] = {}
    skipped: Counter[str] = Counter()
    notes: list[str] = []
    with path.open("rb") as file:
        open_frames = _READERS[file.read(1)]
    with open_frames(path) as frames:
        check_bytes(getattr(frames, "uncompressed_size", path.stat().st_size), _MOST_UNPACKED_BYTES)
        for frame in _until_damage(frames, notes):
            key = frame.arbitration_id, frame.is_extended_id
            if frame.is_error_frame or frame.is_remote_frame or (kind := wanted.get(key)) is None:
                skipped["frames that the DBC file lacks"] += key not in known
                continue
            try:
                values = kind.decode(frame.data, decode_choices=False)
            except cantools.database.DecodeError:
                skipped["frames that do not fit the DBC file"] += 1
                continue
            if (fields := (kind.name, *values)) not in names:
                names[fields] = tuple(f"{kind.name}.{signal}" for signal in values)
            buses[frame.channel].add(kind.name, names[fields], frame.timestamp, values.values())
    tables = told_apart([(f"bus_{bus}", messages.tables(str(path), units)) for bus, messages in buses.items()])
    if not tables and not reading.wanted:
        raise InputError(f"none of its frames is described in {reading.dbc}.")
    for table in tables[:1]:
        table.skipped.update(+skipped)
        table.notes.extend([*notes, *(f"Skipped {count:,} {why}." for why, count in table.skipped.items())])
    return tables


def _until_damage(frames: Iterable[can.Message], notes: list[str]) -> Iterator[can.Message]:
    """A capture stops anywhere, and the library cannot go on past a frame that is not whole."""
    count = 0
    try:
        for frame in frames:
            count += 1
            yield frame
    except (ValueError, IndexError, struct.error, zlib.error, BLFParseError):
        if not count:
            raise
        notes.append(f"The log is cut off or damaged after {count:,} frames, and is read up to there.")


def _is_wanted(message: str, reading: ReaderOptions) -> bool:
    return is_wanted(message, reading.wanted) or any(name.startswith("bus_") for name in reading.wanted)


def described(dbc: StrPath) -> dict[tuple[int, bool], Any]:
    """Each message, by its identifier and whether that is an extended one."""
    try:
        if not (text := TextFile(dbc, None, lambda _: None).whole(_MOST_DBC_CHARACTERS)).strip():
            raise InputError("it is empty.")
        database: Any = cantools.database.load_string(text, database_format="dbc", strict=False)
    except (InputError, cantools.database.UnsupportedDatabaseFormatError) as error:
        raise InputError(f"cannot use --dbc {dbc}: {brief_cause(error)}") from error
    return {(message.frame_id, message.is_extended_frame): message for message in database.messages}
