"""Outputs that seem to wrap round, of which no model makes sense until it is told."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rtsid.logs.samples import Samples

_PERIODS = (2 * math.pi, 360, *(2**bits for bits in (8, 10, 12, 14, 16, 24, 32)))
_MOST_ROWS = 100_000
_FEWEST_STEPS = 20
_LARGEST_COUNT = 2.0**33  # twice the longest period
_FILLS = (0.9, 1.001)  # the range of an output that wraps, in periods
_SMALL_STEP, _JUMP = 0.3, 0.7  # in periods: no step may lie between


def wrap_notes(samples: Samples, angles: Sequence[str]) -> Iterator[str]:
    """For each output that fills a usual period, and whose steps are either small or nearly all of it."""
    for name, values in zip(samples.outputs, samples.y[:_MOST_ROWS].T, strict=True):
        values = np.where(np.abs(values) < _LARGEST_COUNT, values, math.nan)
        moves = np.diff(values)[~samples.gaps[1 : len(values)]]
        if name in angles or len(steps := np.abs(moves := moves[np.isfinite(moves)])) < _FEWEST_STEPS:
            continue
        reach = np.nanmax(values) - np.nanmin(values)
        for period in (period for period in _PERIODS if _FILLS[0] * period < reach <= _FILLS[1] * period):
            jumps = np.count_nonzero(steps > _JUMP * period)
            # A quick rig may leap from end to end too, but it does not run on through the leap.
            through = (steps[1:-1] > _JUMP * period) & (moves[1:-1] * moves[:-2] < 0) & (moves[1:-1] * moves[2:] < 0)
            if (
                jumps / 2 < np.count_nonzero(through)
                and jumps == np.count_nonzero(steps > _SMALL_STEP * period) < len(steps) / 3
            ):
                quoted = name if name.isidentifier() else repr(name)
                yield (
                    f'"{name}" jumps by about 2π. If it is an angle that wraps, add --angles {quoted}.'
                    if period == 2 * math.pi
                    else f'"{name}" jumps by about {period:,}. '
                    f'If it wraps, add --signal "{name}=unwrap({quoted}, {period})".'
                )
