"""Tables with a row for each reading, such as `time,signal,value`, taken apart by signal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rtsid.errors import InputError
from rtsid.logs.names import find, unnamed
from rtsid.logs.table import MOST_SIGNALS, Table
from rtsid.logs.timing.clock import likeness

VALUE_NAMES = ("value", "val", "reading", "state", "data")
# InfluxDB writes `_field` beside `_measurement`, and Home Assistant `entity_id`.
_KEY_NAMES = ("field", "entity_id", "signal", "variable", "topic", "sensor", "sensor_id", "channel", "metric", "series")
# These may as well name a run or a remark, so they count only beside a time and a column of values.
_LOOSE_KEY_NAMES = ("name", "key", "tag", "id", "type", "parameter", "measurement", "sensor_name", "signal_name")


def find_key(texts: Mapping[str, Sequence[str]], numbers: Sequence[str]) -> str | None:
    """Which column of text says what each row is of. `texts` has their first rows, and `numbers` names the rest."""
    names = list(texts)
    valued = any(find(name, numbers) is not None for name in VALUE_NAMES)
    for word in _KEY_NAMES + (_LOOSE_KEY_NAMES if valued and len(numbers) <= 2 else ()):
        if (index := find(word, names)) is not None and (valued or len(set(texts[names[index]])) > 1):
            return names[index]
    for name, keys in texts.items():  # without a telling name, the signals must take turns
        turns = 3 * sum(a != b for a, b in pairwise(keys)) > len(keys) >= 4 * len(set(keys))
        if turns and len(numbers) == 2 and (valued or name == unnamed(1)):
            return name
    return None


def by_signal(table: Table) -> list[Table]:
    """A table for each signal or topic. Any other table comes back as it is."""
    key, labels = next(iter(table.labels.items()), None) or _numbered_key(table)
    if key is None:
        return [table]
    codes = table.columns[key] if table.labels else np.unique(table.columns[key], return_inverse=True)[1]
    others = [name for name in table.columns if name != key]
    if len(labels) == 1:
        return [replace(table, columns={name: table.columns[name] for name in others}, labels={})]
    timed = table.stamps_s is not None
    clocks = [name for name in others if likeness(name, table.units[name]) or (name == unnamed(0) and not timed)]
    values = [name for name in others if name not in clocks]
    lone = values[0] if len(values) == 1 else next((n for n in values if find(n, VALUE_NAMES) is not None), None)
    order = np.argsort(codes, kind="stable")
    tables = []
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        label = labels[int(codes[rows[0]])] or key
        names = {name: name if name in clocks else label if name == lone else f"{label}.{name}" for name in others}
        tables.append(
            replace(
                table,
                columns={new: table.columns[old][rows] for old, new in names.items()},
                units={new: table.units[old] for old, new in names.items()},
                gaps=np.zeros(len(rows), bool),
                stamps_s=None if table.stamps_s is None else table.stamps_s[rows],
                labels={},
            )
        )
    return tables


def _numbered_key(table: Table) -> tuple[str | None, list[str]]:
    """In `time,channel,value`, the signals are `channel1`, `channel2` and so on."""
    names = list(table.columns)
    keys = [names[index] for word in ("channel", "sensor_id", "id") if (index := find(word, names)) is not None]
    if not keys or find("value", names) is None:
        return None, []
    numbers = np.unique(table.columns[keys[0]])
    if not 1 < len(numbers) <= table.rows / 4 or np.mod(numbers, 1).any():
        return None, []
    if len(numbers) > MOST_SIGNALS:
        raise InputError(f'{table.source}: "{keys[0]}" names more than {MOST_SIGNALS:,} signals, which is the limit.')
    return keys[0], [f"{keys[0]}{number:.0f}" for number in numbers]
