"""A file that is one JSON value: the tests of WPILib's SysId, arrays by name, or a list of records."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rtsid.errors import InputError
from rtsid.logs.formats.arrays import Array, finite, tables_of
from rtsid.logs.formats.limits import check_bytes, check_nesting, check_signals, check_values
from rtsid.logs.formats.messages import topic_table
from rtsid.logs.table import ReaderOptions, Table
from rtsid.logs.text.reader import read_text

_LARGEST_BYTES = 200_000_000
"""As Python's objects, it takes several times as much."""
_ARRAY_OVER_LINES = re.compile(r"\[\s*\n\s*[-\d[]")
_SYSID_TESTS = ("slow-forward", "slow-backward", "fast-forward", "fast-backward")
_SYSID_COLUMNS = {
    4: ("volts", "position", "velocity"),
    9: (
        *("left_volts", "right_volts", "left_position", "right_position"),
        *("left_velocity", "right_velocity", "angle", "angular_rate"),
    ),
}


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    check_bytes(path.stat().st_size, _LARGEST_BYTES)
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8).decode(reading.encoding or "utf-8", "replace")
    try:
        document = json.loads(text, parse_int=float)
    except RecursionError:
        check_nesting(len(text))
        raise
    except json.JSONDecodeError:
        if _ARRAY_OVER_LINES.search(text):  # its numbers would pass for rows of one column
            raise
        return [read_text(path, reading)]  # a capture of records, which stops anywhere
    if isinstance(document, dict) and any(test in document for test in _SYSID_TESTS):
        return [_sysid(document, str(path))]
    if isinstance(document, dict) and len(lists := [v for v in document.values() if isinstance(v, list)]) == 1:
        document = lists[0] if lists[0] and isinstance(lists[0][0], dict) else document
    return tables_of(_arrays("", document, 0), str(path), reading)


def _sysid(document: dict[str, Any], source: str) -> Table:
    """Its tests are runs, in the order of their times. Positions are stored in rotations."""
    runs = [finite(np.array(document[test], float)) for test in _SYSID_TESTS if document.get(test)]
    rows = np.concatenate(runs := sorted(runs, key=lambda run: run[0, 0]))
    if rows.shape[1] not in _SYSID_COLUMNS:
        raise InputError(f"its tests have {rows.shape[1]} columns, and those of SysId have 4 or 9.")
    columns = dict(zip(_SYSID_COLUMNS[rows.shape[1]], rows.T[1:], strict=True))
    unit, units = str(document.get("units", "Rotations")).lower(), {}
    for name, values in columns.items():
        quantity = name.rpartition("_")[2]
        units[name] = {"volts": "V", "position": unit, "velocity": f"{unit}/s"}.get(quantity, "")
        if quantity in ("position", "velocity"):
            values *= document.get("unitsPerRotation", 1.0)
    columns["run"] = np.repeat(np.arange(1.0, len(runs) + 1), [len(run) for run in runs])
    return topic_table(source, rows[:, 0], columns, units)


def _arrays(name: str, item: Any, depth: int) -> Iterator[tuple[str, Array]]:
    """Each list in `item`, named by its path with dots. A list of records gives a list for each key."""
    check_nesting(depth)
    if isinstance(item, list) and item and all(isinstance(record, dict) for record in item):
        keys = dict.fromkeys(key for record in item for key in record)
        check_signals(len(keys))
        check_values(len(keys) * len(item))
        item = {key: [record.get(key) for record in item] for key in keys}
    if isinstance(item, dict):
        for key, value in item.items():
            yield from _arrays(f"{name}.{key}" if name else key, value, depth + 1)
    elif isinstance(item, list):
        try:
            yield name, np.array(item, float)
        except (TypeError, ValueError):
            yield name, np.fromiter(item, object)
