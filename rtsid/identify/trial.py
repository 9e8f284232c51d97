"""Windows of stored samples on which members are fitted and judged.

A member's filter follows the samples. Every few rows a free run branches off: often a short one, seldom a long one.
The rows are cut into a few contiguous folds, and each is judged with the weights that the others would give.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from rtsid._identify import Feedback
from rtsid.identify.member import Floats, Member, Rows
from rtsid.identify.samples import Samples

FOLDS = 6
_WARM_UP = 30
_FIRST_WARM_UP = 10  # at the start of a run, where every row spent on it is lost to the fit
_JUDGED = np.array([0.2, 0.3, 0.3, 0.2])  # how much each band of horizons counts in a score


class Trial:
    """Its predictions are in the order of their folds, and fall in four bands by how far ahead they are."""

    def __init__(self, samples: Samples, horizon: int, most_rows: int, feedback: Feedback | None) -> None:
        self.samples, self.horizon, self.feedback = samples, horizon, feedback
        reaches = np.array([1, max(horizon // 16, 2), max(horizon // 4, 3), max(horizon, 4)])
        stretches = _stretches(samples, max(2 * horizon, most_rows // 20), most_rows)
        self.distinct_rows = int((stretches[:, 3] - stretches[:, 2]).sum())
        self.windows = _windows(samples, stretches, int(reaches[1]), horizon, dense=len(samples) < 1000)
        _, begin, scored, free, stop = self.windows.T
        self.filtered, self.steps = int((free - begin).sum()), int((stop - begin).sum())
        rows = np.repeat(scored, stop - scored) + _ramps(stop - scored)
        ahead = np.maximum(rows + 1 - np.repeat(free, stop - scored), 1)
        order = np.argsort(rows, kind="stable")
        self.slots = np.empty_like(order)
        self.slots[order] = np.arange(len(order))
        self.rows, self.ahead = rows[order], ahead[order]
        self.measured = samples.y[self.rows]
        self.folds = [slice(a, b) for a, b in pairwise(np.searchsorted(self.rows, fold_edges(samples)).tolist())]
        self.band = np.minimum(np.searchsorted(reaches, self.ahead), 3)
        self.band_sizes = np.bincount(self.band, minlength=4)
        cells = 4 * (np.searchsorted(fold_edges(samples), self.rows, side="right") - 1) + self.band
        sizes = np.bincount(cells, minlength=4 * FOLDS)
        self._cells, self._cell_sizes = cells, sizes.reshape(FOLDS, 4, 1)
        self._means = (self.band == np.arange(4)[:, None]) / np.maximum(self.band_sizes, 1)[:, None]

    def errors(self, member: Member, weights: Floats | None = None, noise: Floats | None = None) -> Floats:
        """In deviations of each output."""
        predicted, samples = np.empty_like(self.measured), self.samples
        weights, noise = member.weights if weights is None else weights, member.noise if noise is None else noise
        arrays = samples.y, samples.u, self.windows, predicted, self.slots
        member.dynamics.run(weights, noise, *arrays, feedback=self.feedback)
        return (self.measured - predicted) / samples.deviation

    def gradients(self, member: Member, weights: Floats, emphasis: Floats, jacobian: Floats) -> None:
        """Of the predictions, in deviations, times `emphasis`."""
        predicted, samples = np.empty_like(self.measured), self.samples
        emphasis = emphasis * (member.scaling.y_scale / samples.deviation)
        arrays = samples.y, samples.u, self.windows, predicted, self.slots
        member.dynamics.run(weights, member.noise, *arrays, jacobian, emphasis, self.feedback)

    def held_out_errors(self, member: Member, replicas: Floats) -> Floats:
        """For a member that takes its readings as exact, and so can start at any window."""
        predicted, samples = np.empty_like(self.measured), self.samples
        cuts = [0, *np.searchsorted(self.windows[:, 3], fold_edges(samples)[1:-1]), len(self.windows)]
        done = np.concatenate([[0], np.cumsum(self.windows[:, 4] - self.windows[:, 2])])
        for weights, (a, b) in zip(replicas, pairwise(cuts), strict=True):
            arrays = samples.y, samples.u, self.windows[a:b], predicted, self.slots[done[a] : done[b]]
            member.dynamics.run(weights, member.noise, *arrays, feedback=self.feedback)
        return (self.measured - predicted) / samples.deviation

    def powers(self, errors: Floats) -> Floats:
        """The mean squares, by band and output."""
        return self._means @ errors**2 + 1e-14

    def shares(self, emphasis: Floats = _JUDGED) -> Floats:
        """Of the bands that have predictions."""
        return emphasis * (self.band_sizes > 0) / (emphasis @ (self.band_sizes > 0))

    def fold_powers(self, errors: Floats) -> Floats:
        """The mean squares, by fold, band and output."""
        sums = np.column_stack([np.bincount(self._cells, each, 4 * FOLDS) for each in errors.T**2])
        return sums.reshape(FOLDS, 4, -1) / np.maximum(self._cell_sizes, 1) + 1e-14

    def band_errors(self, errors: Floats) -> Floats:
        """By band and output, the mean of the folds' RMS errors.

        Roots are taken fold by fold, since one fold may need an extrapolation that the whole fit does not.
        """
        roots = np.sum(np.sqrt(self.fold_powers(errors)) * self._cell_sizes, axis=0)
        return roots / np.maximum(self.band_sizes, 1)[:, None] + 1e-7

    def score(self, errors: Floats) -> Floats:
        """For each output, a geometric mean of `band_errors`."""
        return np.exp(self.shares() @ np.log(self.band_errors(errors)))


def fold_edges(samples: Samples) -> Rows:
    return np.arange(FOLDS + 1) * len(samples) // FOLDS


def _ramps(counts: Rows) -> Rows:
    """0 to count - 1, for each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _stretches(samples: Samples, length: int, most_rows: int) -> Rows:
    """Rows of (run, begin, scored, stop), each filtered from a cold start, and thinned evenly to about `most_rows`."""
    skipped = np.clip(samples.lengths // 3, 1, _FIRST_WARM_UP)
    counts = np.maximum(-((skipped - samples.lengths) // length), 0)
    run = np.repeat(np.arange(len(counts)), counts)
    first, place = samples.starts[run], _ramps(counts)
    scored = first + skipped[run] + length * place
    stop = np.minimum(scored + length, first + samples.lengths[run])
    begin = np.maximum(scored - max(_WARM_UP, length // 8), first + 1)
    stretches = np.column_stack([run, begin, scored, stop])
    wanted = max(round(len(run) * most_rows / (stop - scored).sum()), 2)
    if wanted < len(run):
        # The golden ratio spreads them evenly without falling into step with anything in the data.
        turn = np.arange(len(run)) * 0.6180339887 % 1
        # A curved member is worst at the ends of the range, so those go first.
        extremes = np.concatenate([samples.offsets.argmax(axis=0), samples.offsets.argmin(axis=0)])[: wanted // 4]
        turn[np.searchsorted(scored, extremes, side="right") - 1] = -1
        stretches = stretches[np.sort(np.argsort(turn, kind="stable")[:wanted])]
    return stretches


def _windows(samples: Samples, stretches: Rows, stride: int, horizon: int, dense: bool) -> Rows:
    counts = -((stretches[:, 2] - stretches[:, 3]) // stride)
    run, cold, opening, _ = np.repeat(stretches, counts, axis=0).T
    place = _ramps(counts)
    free = opening + stride * place
    begin = np.where(place == 0, cold, free - stride)
    longest = max(horizon // stride // (1 + dense), 1)
    reach = np.where(place % longest == 0, horizon, np.where(place % 4 == 0, max(horizon // 4, 3), stride))
    stop = np.minimum(free + reach, (samples.starts + samples.lengths)[run])
    return np.column_stack([samples.starts[run], begin, np.where(place == 0, free, begin), free, stop])
