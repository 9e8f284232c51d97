"""Which of the stored samples a fit should see: not long rests, and not those from before the rig changed."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.arx import ArxRegression, equations
from rtsid.identify.samples import Samples
from rtsid.identify.trust import input_innovations
from rtsid.model.member import LONGEST_DELAY
from rtsid.model.narx import NarxShape

_BLOCK = 64  # rows, which are kept or dropped together
_PATIENCE = 4  # blocks that are kept after a move, at least
# Shares of a signal's range:
_STIRRED = 0.1  # a move that makes a block lively
_SETTLED = 0.02  # the band within which a signal is held
_DITHERED = 0.015  # an input's own noise, at which a rest still shows the rig
_OWN_SHARE = 0.3  # of that noise, which the outputs must leave unexplained. Less is a controller's answer to them
_MOSTLY = 0.6  # if this share of the samples is lively, all are kept
_MANY = 8000  # rows, from which holds are cut short
_STEP = 8  # rows, whose mean has little noise left
_LEAD = 3  # steps before a move: a filter's warm-up, or the longest delay
_PIECES = 48  # between which a change is sought
_SHORTEST_SIDE = 100  # rows before and after it
_SHARED_GROUND = 0.4  # of a signal's usual ranges on the two sides, or a curve could pass for the change
_CHANGED = 0.7  # of the squared error that two models leave: what is added if one must do for both sides
_PLENTY = 4000  # rows. Beyond them chance adds less, and a change is diluted by all that agrees (benchmarks: "week")
_MOST_SIGNALS = 6  # with more outputs and inputs, no break is sought
_FEWEST_PIECES = 6  # of the samples, among whose ends a break is sought


def without_rests(samples: Samples) -> Samples:
    """Drops the rest or steady regulation that follows a response, if that is most of the samples and has no dither."""
    count = len(samples) // _BLOCK
    if count < 3 * _PATIENCE:
        return samples
    signals = np.hstack([samples.y, samples.u])[: count * _BLOCK]
    smooth = signals.reshape(count, 8, _BLOCK // 8, -1).mean(axis=2)
    smooth /= np.ptp(smooth, axis=(0, 1)) + 1e-300
    lively = _lively(smooth.min(axis=1), smooth.max(axis=1))
    return samples if lively.mean() > _MOSTLY else _unless_dithered(samples, lively, _BLOCK)


def responses(samples: Samples) -> Samples:
    """Cuts each hold short, if holds are most of many samples. A search reads only some thousand rows, evenly spread,
    and would otherwise choose a model on a handful of moves (benchmarks: "week")."""
    if len(samples) < _MANY:
        return samples
    count = len(samples) // _STEP
    means = np.hstack([samples.y, samples.u])[: count * _STEP].reshape(count, _STEP, -1).mean(axis=1)
    kept = _unsettled(means / (np.ptp(means, axis=0) + 1e-300))
    return samples if kept.mean() > _MOSTLY else _unless_dithered(samples, kept, _STEP)


def _unless_dithered(samples: Samples, kept_blocks: np.ndarray, block: int) -> Samples:
    kept = kept_blocks[np.minimum(np.arange(len(samples)) // block, len(kept_blocks) - 1)]
    rests = samples.subset(~kept)
    if any(rests.moved):
        own, alone = input_innovations(rests) * rests.scaling.u_scale
        if ((own > _DITHERED * np.ptp(samples.u, axis=0)) & (own > _OWN_SHARE * alone)).any():
            return samples
    return samples.subset(kept)


def _unsettled(signals: Floats) -> np.ndarray:
    """A span in which nothing moves is kept for as long as the move before it took, so that a slow rig keeps its tail.

    Spans lengthen as a rig settles. One that is much shorter than the last is the start of a new move.
    """
    edges, level = [0], signals[0]
    for row, now in enumerate(signals):
        if np.abs(now - level).max() > _SETTLED:
            edges.append(row)
            level = now
    kept, began, before = np.ones(len(signals), bool), 0, 0
    for start, stop in pairwise([*edges, len(signals)]):
        began, before = start if 2 * (stop - start) < before else began, stop - start
        kept[start + max(start - began, _LEAD) : max(stop - _LEAD, 0)] = False
    return kept


def _lively(lows: Floats, highs: Floats) -> np.ndarray:
    """The blocks in which some signal has moved on, the one before, and enough after to see a slow rig settle."""
    lively = np.zeros(len(lows), bool)
    low, high, last, patience = lows[0], highs[0], 0, float(_PATIENCE)
    for block in range(len(lows)):
        low, high = np.minimum(low, lows[block]), np.maximum(high, highs[block])
        if (high - low).max() > _STIRRED:
            patience = max(0.95 * patience, _PATIENCE, 3 * (block - last) * (block - last <= patience))
            low = high = (lows[block] + highs[block]) / 2
            last, lively[max(block - 1, 0)] = block, True
        lively[block] = block - last <= patience
    return lively


def suspected_change(samples: Samples) -> int:
    """The row after which another ARX model fits much better, or 0: Chow's test, at the best of many splits.

    A mere shift, as by a load, does not count. It finds new dynamics, where `epochs.divide` finds new gains.
    """
    n, ny, nu = len(samples), samples.y.shape[1], samples.u.shape[1]
    if n < 3 * _SHORTEST_SIDE or ny + nu > _MOST_SIGNALS or not all(samples.moved):
        return 0
    longest = min(LONGEST_DELAY, n // 12) * bool(nu)
    newest = samples.since(2 * n // 3)
    if newest.usable < _SHORTEST_SIDE / 2:
        return 0
    delays = ArxRegression(newest, NarxShape(2, longest + 3, (0,) * nu), 2000).delays(2, 3, longest)
    smoothing = int(np.clip(samples.correlation_rows // 3, 2, n // 100))
    table, rows = equations(samples, NarxShape(2, 4, tuple(max(delay - 1, 0) for delay in delays)), 16_000, smoothing)
    pieces = min(_PIECES, len(rows) // max(8 * smoothing, 24))
    if pieces < _FEWEST_PIECES:
        return 0
    parts = [part[:, 1:] - part[:, 1:].mean(axis=0) for part in np.array_split(table, pieces)]
    sums = np.array([part.T @ part for part in parts])
    sums += 1e-9 * np.eye(sums.shape[1]) * (sums.mean(axis=0).diagonal() + 1e-12)
    # The piece at the change belongs to neither side.
    starts = np.array([part[0] for part in np.array_split(rows, pieces)])[2:]
    ratios = _gain_of_splitting(np.cumsum(sums, axis=0)[:-2], np.cumsum(sums[::-1], axis=0)[::-1][2:], ny)
    ratios[(starts < _SHORTEST_SIDE) | (starts > n - _SHORTEST_SIDE)] = 0
    at = int(np.argmax(ratios))
    # A rig that changed was steady before and after, and has been driven over the same ground twice.
    sides = [np.array_split(side, 2) for side in (sums[: at + 1], sums[at + 2 :])]
    unsteady = max(_gain_of_splitting(a.sum(axis=0)[None], b.sum(axis=0)[None], ny)[0] for a, b in sides if len(b))
    shared = _overlap(*np.split(np.hstack([samples.y, samples.u]), [starts[at]])) > _SHARED_GROUND
    revisited = shared[:ny].all() or (nu and shared[ny:].all())
    if not (revisited and ratios[at] > unsteady * (1 + _CHANGED * min(np.sqrt(_PLENTY / n), 1))):
        return 0
    # The split may be a piece early, and a few rows of the old rig spoil a fit.
    return int(next((start for start in starts[at + 1 : at + 2] if n - start > _PLENTY), starts[at]))


def _overlap(first: Floats, second: Floats) -> Floats:
    """For each column, the share of the two usual ranges that is common to both."""
    low, high = np.stack([np.quantile(side, [0.1, 0.9], axis=0) for side in (first, second)], axis=1)
    return (high.min(axis=0) - low.max(axis=0)) / (high.max(axis=0) - low.min(axis=0) + 1e-300)


def _gain_of_splitting(before: Floats, after: Floats, ny: int) -> Floats:
    return (_left(before + after, ny) / (_left(before, ny) + _left(after, ny))).max(axis=1)


def _left(sums: Floats, ny: int) -> Floats:
    """The residual sums of squares of the last ny columns."""
    cross = sums[:, :-ny, -ny:]
    explained = np.sum(cross * np.linalg.solve(sums[:, :-ny, :-ny], cross), axis=1)
    return np.diagonal(sums, axis1=1, axis2=2)[:, -ny:] * (1 + 1e-4) - explained
