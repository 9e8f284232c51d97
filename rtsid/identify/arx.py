"""ARX models by least squares: the floor that every other candidate has to beat, and where the others start."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from rtsid.arrays import Floats, Rows
from rtsid.identify.cross_validation import CrossValidation, fold_edges
from rtsid.identify.prediction_error import MemberFit
from rtsid.identify.samples import Samples
from rtsid.model.member import exact_readings, no_limits
from rtsid.model.narx import Columns, NarxModel, NarxShape

_RIDGE = 1e-11  # a share of the diagonal: only enough for columns that never moved or moved together
_LEAST_MEAN_SQUARE = 1e-3  # that a column is taken to have, for its ridge
_LEAST_RESIDUAL_POWER = 1e-10
# If there are too many rows, stretches are kept that are this long, and span this many widths of the smoothing.
_SHORTEST_STRETCH = 64
_WIDTHS_A_STRETCH = 8


class ArxRegression:
    """The normal equations of one wide shape, fold by fold. Any narrower shape is solved from them."""

    def __init__(self, samples: Samples, widest: NarxShape, most_rows: int, smoothing: int = 1) -> None:
        self.samples, self.widest = samples, widest
        self.columns = Columns.of(widest, samples.scaling)
        table, rows = equations(samples, widest, most_rows, smoothing)
        self.count = len(rows)
        cuts = np.searchsorted(rows, fold_edges(samples))
        self._folds = np.array([table[a:b].T @ table[a:b] for a, b in pairwise(cuts)])
        self._whole = self._folds.sum(axis=0)

    def fit(self, shape: NarxShape, label: str = "") -> MemberFit[NarxModel]:
        """The ARX model of this shape, with its exact weights without each fold."""
        used, ny = self._columns_of(shape), len(self.samples.deviation)
        sums = np.concatenate([self._whole[None], self._whole - self._folds])[:, used]
        weights = np.linalg.solve(self._ridged(sums[:, :, used]), sums[:, :, -ny:])
        weights = weights.transpose(0, 2, 1).reshape(len(weights), -1)
        member = NarxModel(shape, self.samples.scaling, weights[0].copy(), exact_readings(ny), no_limits(ny), label)
        return MemberFit(member, weights[1:])

    def residual_power(self, shape: NarxShape) -> Floats:
        """For each output, the mean squared error of the scaled increment."""
        used, ny = self._columns_of(shape), len(self.samples.deviation)
        cross = self._whole[used, -ny:]
        explained = np.sum(cross * np.linalg.solve(self._ridged(self._whole[np.ix_(used, used)]), cross), axis=0)
        return np.maximum((np.diag(self._whole)[-ny:] - explained) / max(self.count, 1), _LEAST_RESIDUAL_POWER)

    def delays(self, lags: int, taps: int, longest: int) -> tuple[int, ...]:
        """Estimates each input's delay, up to `longest` samples, by the Bayesian information criterion (BIC).

        The inputs take turns, twice over if there are several.
        """
        delays = [0] * len(self.widest.delays)
        taps = min(taps, self.widest.taps - longest)
        for _ in range(min(len(delays), 2) if longest else 0):
            for which in range(len(delays)):
                delays[which] = int(np.argmin(self._bic_by_delay(NarxShape(lags, taps, tuple(delays)), which, longest)))
        return tuple(delays)

    def _bic_by_delay(self, shape: NarxShape, which: int, longest: int) -> Floats:
        """For each delay of one input, the least BIC over its number of taps.

        That input's columns go last, so that one Cholesky factorisation scores every number of them.
        """
        used, ny = self._columns_of(shape), len(self.samples.deviation)
        at = len(used) - (len(shape.delays) - which) * shape.taps
        orders = np.concatenate([used[:at], used[at + shape.taps :], used[at : at + shape.taps], np.arange(-ny, 0)])
        orders = np.tile(orders, (longest + 1, 1))
        orders[:, -ny - shape.taps : -ny] += np.arange(longest + 1)[:, None] - shape.delays[which]
        factors = np.linalg.cholesky(self._ridged(self._whole[orders[:, :, None], orders[:, None]]))
        left = np.cumsum(factors[:, -ny:, ::-1] ** 2, axis=2)[:, :, ny - 1 : ny - 1 + shape.taps]
        penalty = ny * np.log(self.count + 1) * np.arange(shape.taps, 0, -1)
        return np.min(self.count * np.log(left).sum(axis=1) + penalty, axis=1)

    def _columns_of(self, shape: NarxShape) -> Rows:
        """Where a narrower shape's features are among those of the widest."""
        head = np.arange(Columns.of(shape, self.samples.scaling).steps.stop)
        starts = self.columns.taps.start + self.widest.taps * np.arange(len(shape.delays)) + shape.delays
        return np.concatenate([head, (starts[:, None] + np.arange(shape.taps)).ravel()]).astype(np.intp)

    def _ridged(self, sums: Floats) -> Floats:
        size = np.maximum(np.diagonal(sums, axis1=-2, axis2=-1), _LEAST_MEAN_SQUARE * max(self.count, 1))
        return sums + _RIDGE * size[..., None] * np.eye(sums.shape[-1])


def equations(samples: Samples, shape: NarxShape, most_rows: int, smoothing: int) -> tuple[Floats, Rows]:
    """The regression's (equations, features + outputs) table, whose targets are increments; and each one's row.

    `smoothing` averages that many successive equations, twice. This low-pass prefilter takes out most of the bias that
    noisy readings give least squares.
    """
    stretch = max(_WIDTHS_A_STRETCH * smoothing, _SHORTEST_STRETCH)
    scaling, rows = samples.scaling, _usable_rows(samples, shape.lags, most_rows, stretch)
    features = NarxModel.blank(shape, scaling).regressors(samples.y, samples.u, rows, samples.firsts[rows])
    table = np.hstack([features, (samples.y[rows] - samples.y[rows - 1]) / (scaling.y_scale * scaling.y_step)])
    for _ in range(2 if smoothing > 1 else 0):
        table, rows = _moving_mean(table, rows, smoothing)
    return table, rows


def linear_jackknife_weights(member: NarxModel, validation: CrossValidation) -> Floats:
    """Jackknife weights for a member that has none, such as one that learned on the tick.

    Only its linear part moves, by each fold's influence on a regression of its errors one step ahead.
    """
    samples, scaling = validation.samples, member.scaling
    errors = validation.errors(member)[validation.band == 0] * samples.deviation / (scaling.y_scale * scaling.y_step)
    rows = validation.rows[validation.band == 0]
    features = member.regressors(samples.y, samples.u, rows, samples.firsts[rows])
    inverse = np.linalg.pinv(features.T @ features, rcond=1e-12, hermitian=True)
    errors -= features @ (inverse @ (features.T @ errors))
    cuts = pairwise(np.searchsorted(rows, fold_edges(samples)))
    influences = np.array([(errors[a:b].T @ features[a:b] @ inverse).ravel() for a, b in cuts])
    jackknife_weights = MemberFit.initial(member).jackknife_weights
    jackknife_weights[:, : influences.shape[1]] -= influences
    return jackknife_weights


def _usable_rows(samples: Samples, lags: int, most: int, stretch: int) -> Rows:
    """Rows with measured lags, in evenly spread stretches if there are too many."""
    rows = np.flatnonzero(samples.ages >= min(lags, max(samples.lengths.max() // 3, 1)))
    if len(rows) <= most:
        return rows
    return rows[np.arange(len(rows)) % (stretch * len(rows) // most) < stretch]


def _moving_mean(table: Floats, rows: Rows, width: int) -> tuple[Floats, Rows]:
    """The means of `width` successive equations that span no gap, and the middle row of each."""
    whole = np.flatnonzero(rows[width - 1 :] - rows[: max(len(rows) - width + 1, 0)] == width - 1)
    sums = np.cumsum(np.vstack([np.zeros(table.shape[1]), table]), axis=0)
    return (sums[whole + width] - sums[whole]) / width, rows[whole + width // 2]
