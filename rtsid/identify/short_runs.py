"""Short free runs, end to end through the samples, whose errors show where a rig changed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rtsid._identify import AFRESH, FROM_FILTER, Forecasts
from rtsid.arrays import Floats, Rows
from rtsid.identify.samples import Samples
from rtsid.model.member import LOAD, LearnedDynamics

_SHORTEST, _LONGEST = 8, 48  # rows of a run, which is as long as the outputs stay correlated
_WARM_UP = 20  # rows
_NEGLIGIBLE = 0.002  # of an output's deviation: a smaller error is no evidence, even on a rig without noise
_WILD = 100  # deviations, at which the error of a model that runs away is cut off
_USUAL = 0.9  # the share of runs that count in full towards the covariance


@dataclass(frozen=True, eq=False)
class ShortRuns:
    samples: Samples
    lead: int
    """The rows that the filter follows before its first run."""
    windows: Rows
    """A row for each run, as `Forecasts` takes them."""
    whitening: Floats
    """Applied to a run's errors, which are in deviations, by step ahead and output."""

    @classmethod
    def of(cls, member: LearnedDynamics, samples: Samples, home: tuple[int, int] | None = None) -> ShortRuns:
        """Through all the samples, whitened for the member's errors between the rows of `home`, if there are such.

        Errors that hold a change would whiten part of it away. With few runs, their covariance shrinks to its diagonal.
        """
        same = np.eye(np.clip(samples.correlation_rows, _SHORTEST, _LONGEST) * samples.y.shape[1])
        runs = cls(samples, _WARM_UP + member.window, np.zeros(0, np.intp), same).between(0, len(samples))
        if not len(runs):
            return runs
        errors = ((home and runs.between(*home)) or runs).errors(member, samples.u)
        sizes = np.linalg.norm(errors, axis=1, keepdims=True) + 1e-300
        errors *= np.minimum(np.quantile(sizes, _USUAL) / sizes, 1)
        covariance = errors.T @ errors / len(errors)
        covariance += same * (covariance * len(same) / len(errors) + _NEGLIGIBLE**2)
        return replace(runs, whitening=np.linalg.inv(np.linalg.cholesky(covariance)).T)

    def between(self, first: int, stop: int) -> ShortRuns:
        """Runs of the same kind, of which the last ends at `stop`."""
        samples, length, windows = self.samples, self.length, []
        for start, end in zip(samples.starts, np.minimum(samples.starts + samples.lengths, stop), strict=True):
            cold = max(start, first - self.lead) + 1
            for place, free in enumerate(reversed(range(end - length, cold + self.lead - 2, -length))):
                begin, origin = (free - length, FROM_FILTER) if place else (cold, AFRESH)
                windows.append((start, begin, free, free, free + length, origin))
        return replace(self, windows=np.array(windows, np.intp).reshape(-1, 6))

    def __len__(self) -> int:
        return len(self.windows)

    @property
    def length(self) -> int:
        return len(self.whitening) // self.samples.y.shape[1]

    @property
    def starts(self) -> Rows:
        return self.windows[:, 3]

    @property
    def floor(self) -> float:
        """The squared errors of a run that count as none."""
        return float(np.sum((_NEGLIGIBLE * self.whitening.sum(axis=0)) ** 2))

    def errors(self, member: LearnedDynamics, u: Floats) -> Floats:
        """The whitened errors under these inputs: (runs, length × outputs)."""
        samples, rows, noise = self.samples, self.starts[:, None] + np.arange(self.length), member.noise.copy()
        noise[:, LOAD] = 0  # or the filter would follow a change with its loads
        predicted, measured = np.empty((rows.size, samples.y.shape[1])), samples.measured.view(np.uint8)
        forecasts = Forecasts(member.state_space, samples.y, measured, u, self.windows, np.arange(rows.size), None)
        forecasts.run(member.weights, noise, predicted)
        errors = (samples.y[rows] - predicted.reshape(*rows.shape, -1)) * samples.measured[rows] / samples.deviation
        return np.clip(np.nan_to_num(errors), -_WILD, _WILD).reshape(len(self), -1) @ self.whitening
