"""Klipper's `klippy.log`: the heaters and sensors of its `Stats` lines, as `extruder.temp` and `extruder.pwm`."""

from __future__ import annotations

import math
import re
from array import array
from pathlib import Path

import numpy as np

from rtsid.errors import InputError
from rtsid.logs.formats.limits import check_signals, check_values
from rtsid.logs.formats.messages import topic_table
from rtsid.logs.table import ReaderOptions, Table
from rtsid.logs.text.file import TextFile

_STATS = re.compile(r"^Stats (\d+\.\d+): (.*)", re.M)
_HEATER = re.compile(r"(?<!\S)(\S+): (?:target=(-?[\d.]+) )?temp=(-?[\d.]+)(?: pwm=([\d.]+))?(?!\S)")
_FIELDS = {"target": "°C", "temp": "°C", "pwm": ""}


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    times_s = array("d")
    columns: dict[str, array[float]] = {}
    for block in TextFile(path, reading.encoding, reading.progress):
        for time_s, line in _STATS.findall(block):
            values = {
                f"{heater}.{field}": float(text)
                for heater, *texts in _HEATER.findall(line)
                for field, text in zip(_FIELDS, texts, strict=True)
                if text
            }
            for name in (name for name in values if name not in columns):  # a restart may bring another heater
                check_signals(len(columns) + 1)
                columns[name] = array("d", [math.nan]) * len(times_s)
            for name, column in columns.items():
                column.append(values.get(name, math.nan))
            times_s.append(float(time_s))
            check_values(len(times_s) * (1 + len(columns)))
    if not columns:
        raise InputError("it is a klippy.log, but no Stats line in it has a temperature.")
    units = {name: _FIELDS[name.rpartition(".")[2]] for name in columns}
    arrays = {name: np.frombuffer(column) for name, column in columns.items()}
    return [topic_table(str(path), np.frombuffer(times_s), arrays, units)]
