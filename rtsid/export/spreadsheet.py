"""A recording as CSV, which a spreadsheet shows and `fit` reads back to the same samples and gaps."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from rtsid.logs.names import distinct, find, split_unit
from rtsid.logs.recording import Floats, Recording
from rtsid.rig import Signal

_BLOCK_ROWS = 16_384
_BEFORE_A_FORMULA = re.compile(r'(?:^|;[ "]*)(?=[-=+@])')  # in many locales, a semicolon starts a cell


def samples_csv(recording: Recording) -> bytes:
    rig = recording.header.rig
    names = [signal.name for signal in rig.outputs + rig.inputs]
    titles = [_free(names, "time_s", "elapsed_s", "uptime_s"), *map(_title, rig.outputs + rig.inputs)]
    columns = [_even_time(recording), *recording.y.T, *recording.u.T]
    dropped = ~np.isfinite(recording.y).all(axis=1)  # by the run, while `fit` would read on through them
    gaps = recording.gap | dropped | np.roll(dropped, 1)
    if gaps[1:].any():
        titles.append(_free(names, "run", "trial", "experiment"))
        columns.append(1 + np.cumsum(gaps) - gaps[0])
    return _csv([*titles, _free(names, "recorded")], [*columns, recording.time_s])


def ticks_csv(recording: Recording) -> bytes:
    titles = [*recording.ticks, *map(_title, recording.header.rig.driven), *recording.parameters]
    return _csv(titles, [*recording.ticks.values(), *recording.commands.T, *recording.parameters.values()])


def _even_time(recording: Recording) -> Floats:
    """Whole sample times, as the estimators took them. Recorded stamps can bunch and stall where nothing was lost."""
    periods = np.rint(np.diff(recording.time_s, prepend=np.nan) / recording.dt)
    steps = np.where(recording.gap, np.fmin(np.fmax(periods, 2), 1e9), 1)
    steps[:1] = 0
    return np.round(np.cumsum(steps) * recording.dt, 9)


def _free(taken: Sequence[str], *choices: str) -> str:
    """The first that cannot be mistaken for a signal."""
    free = (choice for choice in choices if all(find(name, [choice]) is None for name in taken))
    return next(free, choices[0] + "_" * max(map(len, taken)) + "1")


def _title(signal: Signal) -> str:
    if not signal.unit or split_unit(signal.name)[1] == signal.unit:
        return signal.name
    return f"{signal.name} [{signal.unit}]" if "(" in signal.unit else f"{signal.name} ({signal.unit})"


def _as_text(title: str) -> str:
    """On one line, and behind an apostrophe if a spreadsheet would take it for a formula."""
    line = "".join(c if c.isprintable() else " " for c in title).strip()
    return _BEFORE_A_FORMULA.sub(r"\g<0>'", line)


def _csv(titles: Iterable[str], columns: Sequence[np.ndarray]) -> bytes:
    heading = io.StringIO()
    csv.writer(heading, lineterminator="\n").writerow(distinct(map(_as_text, titles)))
    text = heading.getvalue()
    blocks = [text.encode("ascii" if text.isascii() else "utf-8-sig")]  # without the mark, Excel misreads UTF-8
    for start in range(0, len(columns[0]), _BLOCK_ROWS):
        rows = list(zip(*(column[start : start + _BLOCK_ROWS].tolist() for column in columns), strict=True))
        # JSON has the shortest digits that read back exactly, and is written several times faster than by `csv`.
        blocks.append(msgspec.json.encode(rows)[2:-2].replace(b"],[", b"\n").replace(b"null", b"") + b"\n")
    return b"".join(blocks)
