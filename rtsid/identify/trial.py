"""Windows of stored samples on which members are fitted and judged.

The rows are cut into a few contiguous folds. A member is judged on each fold with weights fitted without it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from rtsid.identify.member import Floats, Member, Rows
from rtsid.identify.samples import Samples

FOLDS = 6
_WARM_UP = 40
_FIRST_WARM_UP = 12  # at the start of a run, where every row spent on it is lost to the fit


@dataclass(frozen=True, eq=False)
class Trial:
    samples: Samples
    windows: Rows
    """Rows of (first, begin, scored, free, stop), in the order of their folds."""
    horizon: int
    """The longest free run; 1 if each row is predicted from all the rows before it."""

    @classmethod
    def of(cls, samples: Samples, horizon: int, most_rows: int, overlap: int = 1) -> Trial:
        """Windows that score each row up to `overlap` times, thinned evenly to about `most_rows` in all."""
        length = horizon if horizon > 1 else max(most_rows // 24, 100)
        stride = max(length // max(min(overlap, most_rows // len(samples)), 1), 1)
        skipped = np.clip(samples.lengths // 3, 1, _FIRST_WARM_UP)
        counts = np.maximum(-((skipped - samples.lengths) // stride), 0)
        run = np.repeat(np.arange(len(counts)), counts)
        first = samples.starts[run]
        free = first + skipped[run] + stride * _ramps(counts)
        stop = np.minimum(free + length, first + samples.lengths[run])
        begin = np.maximum(free - max(_WARM_UP, horizon // 4), first + 1)
        windows = np.column_stack([first, begin, free, free if horizon > 1 else stop, stop])
        wanted = int(np.ceil(len(windows) * most_rows / max((stop - free).sum(), 1)))
        if wanted < len(windows):
            windows = windows[np.linspace(0, len(windows) - 1, max(wanted, 2)).round().astype(np.intp)]
        return cls(samples, _cut_at_folds(windows, fold_edges(samples)), horizon)

    @cached_property
    def _counts(self) -> Rows:
        return self.windows[:, 4] - self.windows[:, 2]

    @cached_property
    def rows(self) -> Rows:
        """The row of the samples behind each prediction."""
        return np.repeat(self.windows[:, 2], self._counts) + _ramps(self._counts)

    @cached_property
    def distinct_rows(self) -> int:
        return int(np.count_nonzero(np.bincount(self.rows)))

    @cached_property
    def last_seen(self) -> Rows:
        """For each prediction, the last row that was measured."""
        return np.minimum(np.repeat(self.windows[:, 3], self._counts), self.rows) - 1

    @cached_property
    def ahead(self) -> Rows:
        return self.rows - self.last_seen

    @cached_property
    def measured(self) -> Floats:
        return self.samples.y[self.rows]

    @cached_property
    def steps(self) -> int:
        """How many samples one pass simulates."""
        return int((self.windows[:, 4] - self.windows[:, 1]).sum())

    @cached_property
    def folds(self) -> list[tuple[slice, slice]]:
        """Each fold's windows, and its predictions."""
        fold = np.searchsorted(fold_edges(self.samples), self.windows[:, 2], side="right")
        cuts = np.searchsorted(fold, np.arange(1, FOLDS + 2))
        ends = np.concatenate([[0], np.cumsum(self._counts)])[cuts]
        return [(slice(*w), slice(*p)) for w, p in zip(pairwise(cuts.tolist()), pairwise(ends.tolist()), strict=True)]

    @cached_property
    def _bands(self) -> Floats:
        """Rows that average the predictions made a short way, further and furthest ahead."""
        reach = [max(self.horizon // 16, 1), max(self.horizon // 4, 1), self.horizon]
        bands = (self.ahead <= np.array(reach)[:, None]).astype(float)
        return bands / np.maximum(bands.sum(axis=1, keepdims=True), 1)

    def errors(self, member: Member, weights: Floats | None = None) -> Floats:
        samples = self.samples
        return self.measured - member.predict(samples.y, samples.u, self.windows, len(self.rows), weights)

    def held_out_errors(self, member: Member, replicas: Floats) -> Floats:
        """`replicas` has the weights fitted without each fold."""
        y, u, predicted = self.samples.y, self.samples.u, np.empty_like(self.measured)
        for weights, (windows, rows) in zip(replicas, self.folds, strict=True):
            member.dynamics.run(weights, member.noise, y, u, self.windows[windows], predicted[rows])
        return self.measured - predicted

    def score(self, errors: Floats) -> Floats:
        """For each output, a geometric mean of the RMS errors over three horizons, in deviations."""
        powers = self._bands @ (errors / self.samples.deviation) ** 2
        return np.exp(np.array([0.1, 0.125, 0.275]) @ np.log(powers + 1e-14))


def fold_edges(samples: Samples) -> Rows:
    return np.arange(FOLDS + 1) * len(samples) // FOLDS


def _ramps(counts: Rows) -> Rows:
    """0 to count - 1, for each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _cut_at_folds(windows: Rows, edges: Rows) -> Rows:
    """A window that crosses into another fold is run again for it, and scored from there."""
    pieces = []
    for low, high in pairwise(edges):
        piece = windows[(windows[:, 2] < high) & (windows[:, 4] > low) & (low < high)]
        piece[:, 2], piece[:, 4] = np.maximum(piece[:, 2], low), np.minimum(piece[:, 4], high)
        piece[:, 1] = np.maximum(piece[:, 1], np.minimum(piece[:, 2], piece[:, 3]) - 10 * _WARM_UP)
        pieces.append(piece)
    return np.vstack(pieces)
