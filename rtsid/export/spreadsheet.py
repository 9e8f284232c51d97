"""A recording as CSV, which a spreadsheet shows and `fit` reads back to the same samples and gaps."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np

from rtsid.logs.names import distinct, find, split_unit
from rtsid.logs.recording import Recording
from rtsid.rig import Signal

_BLOCK_ROWS = 16_384
_LONGEST_GAP = 1e9  # samples
_TIME_DECIMALS = 9
_BEFORE_A_FORMULA = re.compile(r'(?:^|;[ "]*)(?=[-=+@])')  # in many locales, a semicolon starts a cell


def samples_csv(recording: Recording) -> Iterator[bytes]:
    """A row for each sample. If there are gaps, a column numbers the runs between them."""
    rig, overview = recording.header.rig, recording.overview
    broken = overview.gaps > 0 or any(overview.signals.statistics(i)["missing"] for i in range(len(rig.outputs)))
    names = [signal.name for signal in rig.outputs + rig.inputs]
    titles = [_free(names, "time_s", "elapsed_s", "uptime_s"), *map(_title, rig.outputs + rig.inputs)]
    yield _heading([*titles, *[_free(names, "run", "trial", "experiment")] * broken, _free(names, "recorded")])
    last_s, periods, runs, last_dropped = np.nan, 0.0, 1, None
    for rows in (rows for rows in recording.pieces() if len(rows.y)):
        # The time is in whole samples, as the estimators took them. Stamps can bunch and stall where nothing was lost.
        skipped = np.rint(np.diff(rows.time_s, prepend=last_s) / recording.dt)
        steps = np.where(rows.gap, np.fmin(np.fmax(skipped, 2), _LONGEST_GAP), 1)
        # The run dropped these rows, while `fit` would read on through them.
        dropped = np.count_nonzero(~np.isfinite(rows.y), axis=1) > 0
        gaps = rows.gap | dropped | np.append(bool(last_dropped), dropped[:-1])
        if last_dropped is None:
            steps[0] = gaps[0] = 0
        counts, run = periods + np.cumsum(steps), runs + np.cumsum(gaps)
        yield from _lines(
            [np.round(counts * recording.dt, _TIME_DECIMALS), *rows.y.T, *rows.u.T, *[run] * broken, rows.time_s]
        )
        last_s, periods, runs, last_dropped = rows.time_s[-1], counts[-1], run[-1], dropped[-1]


def ticks_csv(recording: Recording) -> Iterator[bytes]:
    yield _heading([*recording.ticks, *map(_title, recording.header.rig.driven), *recording.parameters])
    for rows in recording.pieces():
        yield from _lines([*rows.ticks.values(), *rows.commands.T, *rows.parameters.values()])


def columns_csv(time_s: np.ndarray, columns: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    yield _heading([_free(list(columns), "time_s", "elapsed_s"), *columns])
    yield from _lines([np.round(time_s, _TIME_DECIMALS), *columns.values()])


def _free(taken: Sequence[str], *choices: str) -> str:
    """The first of the choices that cannot be mistaken for a signal's name."""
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


def _heading(titles: Iterable[str]) -> bytes:
    heading = io.StringIO()
    csv.writer(heading, lineterminator="\n").writerow(distinct(map(_as_text, titles)))
    text = heading.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # without the mark, Excel misreads UTF-8


def _lines(columns: Sequence[np.ndarray]) -> Iterator[bytes]:
    for start in range(0, len(columns[0]), _BLOCK_ROWS):
        rows = list(zip(*(column[start : start + _BLOCK_ROWS].tolist() for column in columns), strict=True))
        # JSON has the shortest digits that read back exactly, and is written several times faster than by `csv`.
        yield msgspec.json.encode(rows)[2:-2].replace(b"],[", b"\n").replace(b"null", b"") + b"\n"
