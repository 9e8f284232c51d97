"""Whether a log without inputs shows a rig left to itself. Most such logs are a step whose input was not logged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtsid.arrays import Floats
from rtsid.logs.samples import Samples
from rtsid.model.evidence import Trust, TrustCode
from rtsid.model.model import Model

_MOST_ROWS = 20_000
_CLEAR = 0.1  # of the range: how far past the middle an output must go for that to count as a swing
_FEWEST_CROSSINGS = 3
_FOLLOWS = 0.05  # of the range: the RMS error of a free run that explains a log
_STILL = 0.03  # of the range
_SMOOTH = 0.7  # the usual step of a swing is under this share of its usual size
_EDGE = 100  # one in so many rows counts as the log's start, or its end


def with_free_swing_checked(model: Model, parts: Sequence[Samples]) -> Model:
    """A rig that does not swing must run down from its first rows as its linear model does."""
    if model.inputs or not model.evidence.fitted:
        return model
    runs = (part.y[run][:_MOST_ROWS] for part in parts for run in part.runs())
    y = max(runs, key=len)
    if any(_swings(column[~np.isnan(column)]) for column in y.T):
        return model
    known = min(max(model.linear.lags, len(y) // _EDGE), len(y) - 1)
    errors = model.linear.simulate(np.empty((len(y), 0)), y[:known]) - y
    misses = np.sqrt(np.nanmean(errors**2, axis=0)) - list(model.noise.values())
    spans = np.nanmax(y, axis=0) - np.nanmin(y, axis=0)
    worst = int(np.argmax(misses / (spans + 1e-300)))
    if not misses[worst] > _FOLLOWS * spans[worst]:
        return model
    reason = (
        f'"{model.outputs[worst]}" does not swing or decay as a rig left to itself would. '
        f"{_describe_curve(y[:, worst], model.dt)} If an input stepped, name it with --inputs, or state it with --step."
    )
    return replace(model, trust=Trust((TrustCode.NOT_FREE.value, *model.trust.codes), (reason, *model.trust.reasons)))


def _swings(y: Floats) -> bool:
    offsets = y - np.median(y) if len(y) else y
    sides = np.sign(offsets[np.abs(offsets) > _CLEAR * np.abs(offsets).max(initial=0)])
    # Noise about a level crosses it too, but at once.
    stays = np.diff(np.flatnonzero(np.diff(sides, prepend=0, append=0)))
    smooth = len(y) > 2 and np.median(np.abs(np.diff(y))) < _SMOOTH * np.median(np.abs(offsets))
    return bool(len(stays) > _FEWEST_CROSSINGS and (smooth or np.median(stays) > 2))


def _describe_curve(y: Floats, dt: float) -> str:
    """What can be read off the curve without a model."""
    rows = np.flatnonzero(~np.isnan(y))
    y, edge = y[rows], max(len(rows) // _EDGE, 1)
    first, last = np.median(y[:edge]), np.median(y[-edge:])
    if abs(last - first) < np.ptp(y) / 2:
        return f"It leaves {first:.3g}, and turns back at {rows[np.argmax(abs(y - first))] * dt:.3g} s."
    left = (y - last) / (first - last)
    passed, ended = (rows[np.argmax(left < share)] * dt for share in (1 / np.e, _STILL))
    return (
        f"It goes from {first:.3g} to {last:.3g}, with 37% of the way left at {passed:.2g} s and 3% at {ended:.2g} s."
    )
