"""WPILib's data logs, through robotpy-wpiutil. A signal has its entry's name."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from wpiutil.log import DataLogReader, DataLogRecord

from rtsid.errors import InputError
from rtsid.logs.formats.limits import LONGEST_ARRAY
from rtsid.logs.formats.messages import Messages, is_wanted
from rtsid.logs.names import listed
from rtsid.logs.table import OmissionNote, ReaderOptions, Table

_GETTERS: dict[str, Callable[[DataLogRecord], Any]] = {
    "double": DataLogRecord.getDouble,
    "float": DataLogRecord.getFloat,
    "int64": DataLogRecord.getInteger,
    "boolean": DataLogRecord.getBoolean,
    "double[]": DataLogRecord.getDoubleArray,
    "float[]": DataLogRecord.getFloatArray,
    "int64[]": DataLogRecord.getIntegerArray,
    "boolean[]": DataLogRecord.getBooleanArray,
}
_CONTROL_ENTRY = 0


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    """A table for each entry of numbers. An entry may be logged only when it changes."""
    reader = DataLogReader(str(path))
    if not reader.isValid():
        raise InputError("it is a WPILib data log, but its header is damaged.")
    messages, units, structures = Messages(), {}, []
    entries: dict[int, tuple[str, tuple[str, ...], Callable[[DataLogRecord], Any]]] = {}
    for record in reader:
        number = record.getEntry()
        if entry := entries.get(number):
            name, names, get = entry
            value = get(record)
            if names:
                messages.add(name, names, record.getTimestamp() / 1e6, (value,))
            elif len(value) <= LONGEST_ARRAY:
                messages.add(name, _elements(name, len(value)), record.getTimestamp() / 1e6, value)
        elif number == _CONTROL_ENTRY and record.isStart():
            start = record.getStartData()
            entries.pop(start.entry, None)  # the number of a finished entry may be used again
            if start.type in _GETTERS and start.entry and is_wanted(start.name, reading.wanted):
                entries[start.entry] = start.name, () if "[" in start.type else (start.name,), _GETTERS[start.type]
                # SysId's routines put the unit here, and others put JSON.
                units[start.name] = "" if "{" in start.metadata else start.metadata
            elif start.type.startswith(("struct:", "proto:")) and not reading.wanted:
                structures.append(start.name)
    tables = messages.tables(str(path), units, on_change=True)
    if tables and structures:
        tables[0].notes.append(OmissionNote(f"Skipped the structures {listed(structures)}.", structures))
    return tables


@lru_cache(1024)
def _elements(name: str, length: int) -> tuple[str, ...]:
    return tuple(f"{name}[{place}]" for place in range(length))
