"""Blocked cross-validation of free runs: the windows of samples on which members are fitted and judged.

A member's extended Kalman filter follows the samples, and free runs (simulations) start from its state. The rows are
cut into a few contiguous folds, and each is judged with the weights that the others would give.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from rtsid._identify import AFRESH, FROM_FILTER, ONWARD, Feedback, Forecasts
from rtsid.arrays import Floats, Rows
from rtsid.identify.samples import Samples
from rtsid.model.evidence import BANDS, FOLDS, band_ends
from rtsid.model.member import LearnedDynamics

GOLDEN = 0.6180339887  # its multiples spread a choice evenly, without falling into step with anything in the data
DIVERGED = 1e6  # in deviations: the error of a run that has blown up

_SCORE_SHARES = np.array([0.2, 0.3, 0.3, 0.2])  # how much each band of horizons counts in a score
_WARM_UP = 30  # rows in which the filter finds its state, and is not scored
_FIRST_WARM_UP = 10  # the same at the start of a run, where every row spent on it is lost to the fit
_WARM_UPS_A_STRETCH = 8  # a long stretch gets a longer one
_RECOVERY = 8  # rows in which a filter catches up after a free run, and is not scored
_STRETCHES = 20  # into which the rows of `branching` windows are cut, if the horizon allows
_DENSE_BELOW = 1000  # rows: a short record affords twice the long free runs
_WHITE_RATIO = 1.08  # how far either ratio in `is_white` may exceed the 1 of white noise
_LEAST_ERROR = 1e-7  # in deviations, so that an exact fit has a logarithm
_LEAST_SQUARE = 1e-14


class CrossValidation:
    """A set of windows, and the predictions that a member makes in them.

    Errors are (predictions, outputs), in deviations of each output. The error of a missing reading is 0, and the others
    are scaled up to make up for it. Each prediction has its sample in `rows`, which is sorted, its distance from the
    last reading in `ahead`, and so its `band`. `folds` are slices of the predictions.
    """

    def __init__(self, samples: Samples, horizon: int, windows: Rows, ends: Rows, feedback: Feedback | None) -> None:
        """`windows` are those of `Forecasts`, and `ends` says how far ahead each band reaches."""
        self.samples, self.horizon, self.windows, self.feedback = samples, horizon, windows, feedback
        _, begin, scored, free, stop, _ = windows.T
        self.huber_loss = True
        """Whether a fit should use the pseudo-Huber loss. It should not if `weights` are already robust."""
        self.filtered, self.steps = int((free - begin).sum()), int((stop - begin).sum())
        rows = np.repeat(scored, stop - scored) + _counters(stop - scored)
        ahead = np.maximum(rows + 1 - np.repeat(free, stop - scored), 1)
        order = np.argsort(rows, kind="stable")
        self.slots = np.empty_like(order)
        self.slots[order] = np.arange(len(order))
        self.rows, self.ahead = rows[order], ahead[order]
        self.distinct_rows = 1 + int(np.count_nonzero(np.diff(self.rows)))
        self.readings, self.measured = samples.y[self.rows], samples.measured[self.rows]
        self.weights = self.measured / np.sqrt(self.measured.mean(axis=0) + 1e-300) / samples.deviation
        self.folds = [slice(a, b) for a, b in pairwise(np.searchsorted(self.rows, fold_edges(samples)).tolist())]
        self.band = np.minimum(np.searchsorted(ends, self.ahead), BANDS - 1)
        self.band_sizes = np.bincount(self.band, minlength=BANDS)
        self._cells = BANDS * (np.searchsorted(fold_edges(samples), self.rows, side="right") - 1) + self.band
        self._cell_sizes = np.bincount(self._cells, minlength=BANDS * FOLDS).reshape(FOLDS, BANDS, 1)
        self._means = (self.band == np.arange(BANDS)[:, None]) / np.maximum(self.band_sizes, 1)[:, None]

    @classmethod
    def branching(cls, samples: Samples, horizon: int, most_rows: int, feedback: Feedback | None) -> CrossValidation:
        """Windows in which a free run branches off the filter every few rows: often a short one, seldom a long one."""
        stretches, ends = _stretches(samples, max(2 * horizon, most_rows // _STRETCHES), most_rows), band_ends(horizon)
        stride = int(ends[1])
        counts = -((stretches[:, 2] - stretches[:, 3]) // stride)
        run, cold, opening, _ = np.repeat(stretches, counts, axis=0).T
        place = _counters(counts)
        free = opening + stride * place
        begin = np.where(place == 0, cold, free - stride)
        longest = max(horizon // stride // (1 + (len(samples) < _DENSE_BELOW)), 1)
        reach = np.where(place % longest == 0, horizon, np.where(place % 4 == 0, ends[2], stride))
        stop = np.minimum(free + reach, (samples.starts + samples.lengths)[run])
        scored, start = np.where(place == 0, free, begin), np.where(place == 0, AFRESH, FROM_FILTER)
        return cls(
            samples, horizon, np.column_stack([samples.starts[run], begin, scored, free, stop, start]), ends, feedback
        )

    @classmethod
    def alternating(cls, samples: Samples, horizon: int, most_rows: int, feedback: Feedback | None) -> CrossValidation:
        """Windows in which the filter and a free run take turns.

        No row is passed twice, which suits a model with many weights.
        """
        following = max(horizon // 3, 2 * _RECOVERY)
        turn = following + horizon
        stretches = _stretches(samples, turn * max(most_rows // (2 * FOLDS * turn), 2), most_rows)
        counts = -((stretches[:, 2] - stretches[:, 3]) // turn)
        run, cold, opening, end = np.repeat(stretches, counts, axis=0).T
        place = _counters(counts)
        opening = opening + turn * place
        begin, scored = np.where(place == 0, cold, opening), np.minimum(opening + _RECOVERY * (place > 0), end)
        free, stop = np.minimum(opening + following, end), np.minimum(opening + turn, end)
        windows = np.column_stack(
            [samples.starts[run], begin, scored, free, stop, np.where(place == 0, AFRESH, ONWARD)]
        )
        return cls(samples, horizon, windows, np.array([1, 1, 1, horizon]), feedback)

    @classmethod
    def unbroken(cls, samples: Samples, most_rows: int, feedback: Feedback | None = None) -> CrossValidation:
        """One free run through each of a few long stretches."""
        run, begin, opening, stop = _stretches(samples, most_rows // 2, most_rows).T
        free = np.maximum(opening, np.minimum(begin + _WARM_UP, (begin + stop) // 2))
        windows = np.column_stack([samples.starts[run], begin, free, free, stop, np.full_like(run, AFRESH)])
        return cls(samples, int((stop - free).max()), windows, np.zeros(BANDS, np.intp), feedback)

    @classmethod
    def cold_starts(cls, samples: Samples, count: int) -> CrossValidation:
        """Short free runs, each from a filter that has only just started."""
        warm_up = max(min(_WARM_UP, int(samples.lengths.max()) // 3), 1)
        rows = np.flatnonzero(samples.ages >= warm_up + warm_up // 2)
        last = rows[:: 1 + len(rows) // count]
        free = last - warm_up // 2
        windows = [samples.firsts[last], free - warm_up + 1, free, free, last + 1, np.full_like(last, AFRESH)]
        return cls(samples, warm_up, np.column_stack(windows), np.zeros(BANDS, np.intp), None)

    @classmethod
    def one_step_ahead(cls, samples: Samples) -> CrossValidation:
        """The filter alone, through every run. Its errors are the innovations."""
        first, stop = samples.starts, samples.starts + samples.lengths
        windows = np.column_stack([first, first + 1, first + 1, stop, stop, np.full_like(first, AFRESH)])
        return cls(samples, 1, windows, band_ends(1), None)

    def errors(self, member: LearnedDynamics, weights: Floats | None = None, noise: Floats | None = None) -> Floats:
        """The member's errors, or those that it would have with these weights or this noise table."""
        return (self.readings - self._run(self._forecasts(member), member, weights, noise)) * self.weights

    def errors_by_gains(self, member: LearnedDynamics, weights: Floats, gains: Floats, replays: bool) -> Floats:
        """`errors`, which also stores the Kalman gains in `gains`; or if it `replays`, corrects by those."""
        forecasts = self._forecasts(member)
        forecasts.keep_gains(gains, replays)
        return (self.readings - self._run(forecasts, member, weights)) * self.weights

    def gradients(
        self,
        member: LearnedDynamics,
        weights: Floats,
        gains: Floats,
        traced: Rows,
        residual_weights: Floats,
        jacobian: Floats,
    ) -> None:
        """Fills the (predictions × outputs, traced) `jacobian` of the weighted predictions by the `traced` weights."""
        forecasts = self._forecasts(member)
        forecasts.keep_gains(gains, True)
        forecasts.differentiate(traced, residual_weights * member.scaling.y_scale * self.weights, jacobian)
        self._run(forecasts, member, weights)

    def states(self, member: LearnedDynamics) -> Floats:
        """The (predictions, states) from which the predictions are read."""
        forecasts, states = self._forecasts(member), np.empty((len(self.rows), member.state_space.order))
        forecasts.record(states)
        self._run(forecasts, member)
        return states

    def held_out_errors(self, member: LearnedDynamics, jackknife_weights: Floats) -> Floats:
        """Each fold's errors under its own row of `jackknife_weights`.

        The member must take its readings as exact, as an ARX model does, so that it can start at any window.
        """
        predicted = np.empty_like(self.readings)
        cuts = [0, *np.searchsorted(self.windows[:, 3], fold_edges(self.samples)[1:-1]), len(self.windows)]
        done = np.concatenate([[0], np.cumsum(self.windows[:, 4] - self.windows[:, 2])])
        for weights, (a, b) in zip(jackknife_weights, pairwise(cuts), strict=True):
            self._forecasts(member, slice(a, b), done[a]).run(weights, member.noise, predicted)
        return (self.readings - predicted) * self.weights

    def _forecasts(self, member: LearnedDynamics, windows: slice = slice(None), first_slot: int = 0) -> Forecasts:
        samples = self.samples
        signals = samples.y, samples.measured.view(np.uint8), samples.u
        return Forecasts(member.state_space, *signals, self.windows[windows], self.slots[first_slot:], self.feedback)

    def _run(
        self, forecasts: Forecasts, member: LearnedDynamics, weights: Floats | None = None, noise: Floats | None = None
    ) -> Floats:
        predicted = np.empty_like(self.readings)
        forecasts.run(
            member.weights if weights is None else weights, member.noise if noise is None else noise, predicted
        )
        return predicted

    def is_white(self, errors: Floats) -> bool:
        """Whether the errors of the longest runs are only a sensor's noise, so that no model could do better.

        They must be uncorrelated from row to row, by von Neumann's ratio, and no larger than those one step ahead.
        """
        in_order = errors[self.slots]
        follows = (self.band[self.slots] == BANDS - 1)[1:, None] & self.measured[self.slots][1:]
        changes = np.sum(follows * np.diff(in_order, axis=0) ** 2, axis=0)
        powers = self.mean_squares(errors)
        uncorrelated = 2 * np.sum(follows * in_order[1:] ** 2, axis=0) < _WHITE_RATIO * changes
        return bool((uncorrelated & (powers[-1] < _WHITE_RATIO**2 * powers[0])).all())

    def mean_squares(self, errors: Floats) -> Floats:
        """Returns (BANDS, outputs)."""
        return self._means @ errors**2 + _LEAST_SQUARE

    def shares(self, wanted: Floats = _SCORE_SHARES) -> Floats:
        """How much each band counts. The shares sum to 1 over the bands that have predictions."""
        return wanted * (self.band_sizes > 0) / (wanted @ (self.band_sizes > 0))

    def fold_mean_squares(self, errors: Floats) -> Floats:
        """Returns (FOLDS, BANDS, outputs)."""
        sums = np.column_stack([np.bincount(self._cells, each, BANDS * FOLDS) for each in errors.T**2])
        return sums.reshape(FOLDS, BANDS, -1) / np.maximum(self._cell_sizes, 1) + _LEAST_SQUARE

    def band_errors(self, errors: Floats) -> Floats:
        """The mean of the folds' RMS errors, as (BANDS, outputs).

        Roots are taken fold by fold, since one fold may need an extrapolation that the whole fit does not.
        """
        roots = np.sum(np.sqrt(self.fold_mean_squares(errors)) * self._cell_sizes, axis=0)
        return roots / np.maximum(self.band_sizes, 1)[:, None] + _LEAST_ERROR

    def score(self, errors: Floats) -> Floats:
        """For each output, a geometric mean of `band_errors`."""
        return np.exp(self.shares() @ np.log(self.band_errors(errors)))


def bounded(errors: Floats) -> Floats:
    """The errors, with those of a run that has blown up made finite."""
    return np.clip(np.nan_to_num(errors, nan=DIVERGED), -DIVERGED, DIVERGED)


def fold_edges(samples: Samples) -> Rows:
    """The first row of each fold, and the end of the last."""
    return np.arange(FOLDS + 1) * len(samples) // FOLDS


def _counters(counts: Rows) -> Rows:
    """0 to count - 1, for each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _stretches(samples: Samples, length: int, most_rows: int) -> Rows:
    """Cuts the runs into stretches of `length` rows, and thins them evenly to about `most_rows` in all.

    Returns rows of (run, begin, scored, stop). The filter starts cold at `begin`, and has warmed up by `scored`.
    """
    skipped = np.clip(samples.lengths // 3, 1, _FIRST_WARM_UP)
    counts = np.maximum(-((skipped - samples.lengths) // length), 0)
    run = np.repeat(np.arange(len(counts)), counts)
    first, place = samples.starts[run], _counters(counts)
    scored = first + skipped[run] + length * place
    stop = np.minimum(scored + length, first + samples.lengths[run])
    begin = np.maximum(scored - max(_WARM_UP, length // _WARM_UPS_A_STRETCH), first + 1)
    stretches = np.column_stack([run, begin, scored, stop])
    wanted = max(round(len(run) * most_rows / (stop - scored).sum()), 2)
    if wanted < len(run):
        turn = np.arange(len(run)) * GOLDEN % 1
        # A nonlinear member is worst at the ends of the range, so the stretches that reach them are kept first.
        extremes = np.concatenate([samples.offsets.argmax(axis=0), samples.offsets.argmin(axis=0)])[: wanted // 4]
        turn[np.searchsorted(scored, extremes, side="right") - 1] = -1
        stretches = stretches[np.sort(np.argsort(turn, kind="stable")[:wanted])]
    return stretches
