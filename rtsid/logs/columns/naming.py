"""Names for the signals of several files, sheets or buses that are read as one log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rtsid.logs.columns.long_form import VALUE_NAMES
from rtsid.logs.names import find, unnamed
from rtsid.logs.table import Table
from rtsid.logs.timing.clock import only_time

_ANONYMOUS = (*VALUE_NAMES, unnamed(0), unnamed(1))


def told_apart(parts: Sequence[tuple[str, Sequence[Table]]]) -> list[Table]:
    """A name that two parts have becomes `part.name`. A part's only signal, if it is just `value`, takes its name."""
    counts = Counter(name for _, tables in parts for name in {name for table in tables for name in _signals(table)})
    renamed = []
    for part, tables in parts:
        signals = [name for table in tables for name in _signals(table)]
        names = {name: f"{part}.{name}" for name in signals if counts[name] > 1}
        if len(parts) > 1 and len(signals) == 1 and (names or find(signals[0], _ANONYMOUS) is not None):
            names = {signals[0]: part}
        for table in tables:
            columns = {names.get(name, name): values for name, values in table.columns.items()}
            units = {names.get(name, name): unit for name, unit in table.units.items()}
            labels = {names.get(name, name): texts for name, texts in table.labels.items()}
            renamed.append(replace(table, columns=columns, units=units, labels=labels))
    return renamed


def _signals(table: Table) -> list[str]:
    bare_clock = unnamed(0) if len(table.columns) > 1 and table.stamps_s is None else None
    return [name for name in table.columns if not only_time(name) and name != bare_clock]
