"""A log's columns as commands, a row a tick."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.samples import Log, read_log
from rtsid.logs.table import Floats
from rtsid.logs.timing.clock import SECONDS_IN

_UNITS_S = np.array(list(SECONDS_IN.values()))


def read_playback(path: StrPath, names: Sequence[str], period_s: float) -> Iterator[tuple[float, ...]]:
    """Each row holds until the next one's time. Without a time column, it holds for a tick."""
    log = read_log(path, names)
    rows = np.column_stack([log.table[name] for name in names])
    if not np.isfinite(rows).all():
        raise InputError(f"{path}: sample {np.argmin(np.isfinite(rows).all(axis=1)) + 1} has a missing value.")
    ticks = np.diff(np.round(np.append(0, np.cumsum(_holds_s(log, period_s))) / period_s)).astype(int)
    played = zip(rows[ticks > 0].tolist(), ticks[ticks > 0].tolist(), strict=True)
    return itertools.chain.from_iterable(itertools.repeat(tuple(row), count) for row, count in played)


def _holds_s(log: Log, period_s: float) -> Floats:
    table, sampling = log.table, log.sampling
    if sampling.clock not in table.columns or sampling.dt is None:
        return np.full(table.rows, sampling.dt or period_s)
    steps = np.diff(table.columns[sampling.clock])
    unit_s = _UNITS_S[np.argmin(np.abs(np.log(_UNITS_S * np.median(steps[steps > 0]) / sampling.dt)))]
    return np.append(np.where(steps >= 0, unit_s * steps, sampling.dt), sampling.dt)
