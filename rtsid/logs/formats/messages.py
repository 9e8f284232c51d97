"""From messages that each bring their time and a few named values to a table for each topic."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rtsid.arrays import Floats
from rtsid.logs.formats.arrays import finite
from rtsid.logs.formats.limits import check_signals, check_values
from rtsid.logs.names import folded
from rtsid.logs.table import Table

CLOCK = "time"


def topic_table(
    source: str, times_s: Floats, columns: Mapping[str, Floats], units: Mapping[str, str], on_change: bool = False
) -> Table:
    """A table whose format gives each row's time."""
    return Table(
        source,
        {CLOCK: times_s, **columns},
        {CLOCK: "s", **{name: units.get(name, "") for name in columns}},
        np.zeros(len(times_s), bool),
        clock=CLOCK,
        on_change=on_change,
    )


def is_wanted(topic: str, wanted: Sequence[str]) -> bool:
    """Every signal's name starts with its topic's."""
    return not wanted or any(folded(name).startswith(folded(topic)) for name in wanted)


class Messages:
    """Collects messages by topic. Those of one topic may differ: a field that one lacks is missing in its row."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[tuple[str, ...], array[float]]] = defaultdict(dict)
        self._values = self._signals = 0

    def add(self, topic: str, names: tuple[str, ...], time_s: float, values: Iterable[float]) -> None:
        rows = self._rows[topic].get(names)
        if rows is None:
            self._signals += len(names)
            check_signals(self._signals)
            rows = self._rows[topic][names] = array("d")
        rows.append(time_s)
        rows.extend(values)
        self._values += len(names) + 1
        check_values(self._values)

    def tables(self, source: str, units: Mapping[str, str], on_change: bool = False) -> list[Table]:
        tables = []
        for kinds in self._rows.values():
            blocks = {names: finite(np.frombuffer(rows)).reshape(-1, 1 + len(names)) for names, rows in kinds.items()}
            names, rows = next(iter(blocks.items())) if len(blocks) == 1 else _stacked(blocks)
            if names:
                columns = dict(zip(names, rows.T[1:], strict=True))
                tables.append(topic_table(source, rows[:, 0], columns, units, on_change))
        return tables


def _stacked(blocks: Mapping[tuple[str, ...], Floats]) -> tuple[tuple[str, ...], Floats]:
    """One block, in order of time, from blocks with different fields. Column 0 is the time."""
    places = {name: place for place, name in enumerate(dict.fromkeys(n for names in blocks for n in names), 1)}
    count, at = sum(map(len, blocks.values())), 0
    check_values(count * len(places))
    rows = np.full((count, 1 + len(places)), math.nan)
    for names, block in blocks.items():
        rows[at : at + len(block), [0, *(places[name] for name in names)]] = block
        at += len(block)
    return tuple(places), rows[np.argsort(rows[:, 0], kind="stable")]
