"""A log's columns as commands, a row a tick."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.recording import is_recording
from rtsid.logs.samples import Log, read_log
from rtsid.logs.sources import read_table
from rtsid.logs.timing.sampling import find_sampling


def read_playback(path: StrPath, names: Sequence[str], period_s: float) -> Iterator[tuple[float, ...]]:
    """Each row holds until the next one's time. Without a time column, it holds for a tick."""
    log = read_log(path) if is_recording(path) else _as_written(path, names)
    rows = np.column_stack([log.table[name] for name in names])
    if not np.isfinite(rows).all():
        raise InputError(f"{path}: sample {np.argmin(np.isfinite(rows).all(axis=1)) + 1} has a missing value.")
    ticks = np.diff(np.round(np.append(0, np.cumsum(_holds_s(log, period_s))) / period_s)).astype(int)
    played = zip(rows[ticks > 0].tolist(), ticks[ticks > 0].tolist(), strict=True)
    return itertools.chain.from_iterable(itertools.repeat(tuple(row), count) for row, count in played)


def _as_written(path: StrPath, names: Sequence[str]) -> Log:
    """Commands at uneven times are played at those times, and not resampled."""
    table = read_table(path, wanted=names)
    sampling = find_sampling(table, used=names)
    if sampling.clock and sampling.unit_s is None:
        raise InputError(f'{path}: the unit of "{sampling.clock}" is not clear. Name it, as in "time (s)".')
    return Log(table, sampling, None)


def _holds_s(log: Log, period_s: float) -> Floats:
    table, sampling = log.table, log.sampling
    if sampling.clock not in table.columns or sampling.dt is None or sampling.unit_s is None:
        return np.full(table.rows, sampling.dt or period_s)
    steps = np.diff(table.columns[sampling.clock])
    return np.append(np.where(steps >= 0, sampling.unit_s * steps, sampling.dt), sampling.dt)
