"""The stored samples, as a fit sees them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rtsid._statespace import fill_missing
from rtsid.arrays import Flags, Floats, Rows
from rtsid.identify.repeated_readings import fresh_readings
from rtsid.model.experience import run_starts
from rtsid.model.member import Scaling, wrap

_MOSTLY_MEASURED = 0.9  # of the rows
_STILL = 1e-12  # of a signal's size: a smaller movement is rounding
_CORRELATION_PROBES = 2000  # rows

# The horizon of free runs, in samples:
_CORRELATION_TIMES = 8
_SHORTEST_HORIZON = 64
_USUAL_LONGEST_HORIZON = 192  # only a rig that is sampled very fast gets more

# A spike is far from the mean of its neighbours, beside the signal's usual roughness and beside its range.
_FEWEST_FOR_SPIKES = 50  # rows
_SPIKE_PROBES = 4000  # rows
_ROUGHNESS_QUANTILE = 0.85
_RANGE_QUANTILES = [0.05, 0.95]
_SPIKE_OVER_ROUGHNESS = 6
_SPIKE_OVER_RANGE = 0.1
_NEIGHBOURS_AGREE = 0.5  # their distance, over the spike's


@dataclass(frozen=True, eq=False)
class Samples:
    """Runs of samples, end to end, in the signals' own units. A run is a stretch without a gap."""

    y: Floats
    """(rows, outputs). Angles are unwrapped, and a value that was not measured is interpolated."""
    measured: Flags
    """(rows, outputs): which values of `y` are real readings."""
    u: Floats
    """(rows, inputs). Each row acts until the next."""
    starts: Rows
    """The first row of each run."""
    angles: tuple[int, ...]
    glitches: int = 0
    """How many readings were replaced by the mean of their neighbours."""
    numbers: Floats | None = None
    """Each row's number among all the samples that were learned."""

    @classmethod
    def from_table(cls, table: Floats, n_outputs: int, angles: tuple[int, ...]) -> Samples:
        """From a store's table, with missing and repeated readings interpolated and lone spikes mended.

        Its rows have the outputs, the inputs, the sample's number, and 1 if a run starts there.
        """
        broken = run_starts(table)
        y, u, starts = table[:, :n_outputs].copy(), table[:, n_outputs:-2].copy(), np.flatnonzero(broken)
        measured = fresh_readings(y, u)
        if not measured.all():
            means = np.where(measured, y, 0).sum(axis=0) / np.maximum(measured.sum(axis=0), 1)
            y = np.vstack([fill_missing(run, means) for run in np.split(np.where(measured, y, np.nan), starts[1:])])
        glitches = lone_wild_readings(y, u, broken)
        rows, columns = np.nonzero(glitches)
        y[rows, columns] = (y[rows - 1, columns] + y[rows + 1, columns]) / 2
        return cls(y, measured, u, starts, angles, len(rows), table[:, -2])

    @classmethod
    def of_one_loop(cls, runs: Sequence[tuple[Floats, Floats]]) -> Samples:
        """From the input and the output of each run."""
        u, y = (np.concatenate(each) for each in zip(*runs, strict=True))
        starts = np.concatenate([np.arange(len(each)) == 0 for each, _ in runs])
        return cls.from_table(np.column_stack([y, u, np.arange(len(u)), starts]), 1, ())

    def subset(self, kept: np.ndarray) -> Samples:
        """The rows for which `kept` is true. A run ends wherever some are left out."""
        rows = np.flatnonzero(kept)
        broken = (np.diff(rows, prepend=-2) > 1) | (self.ages[rows] == 0)
        starts, numbers = np.flatnonzero(broken), None if self.numbers is None else self.numbers[rows]
        return Samples(self.y[rows], self.measured[rows], self.u[rows], starts, self.angles, numbers=numbers)

    def since(self, row: int) -> Samples:
        return self.subset(np.arange(len(self)) >= row) if row else self

    @property
    def usable(self) -> int:
        """How many rows follow another without a gap."""
        return len(self) - len(self.starts)

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def lengths(self) -> Rows:
        """The rows in each run."""
        return np.diff(self.starts, append=len(self))

    @cached_property
    def firsts(self) -> Rows:
        """For each row, the first of its run."""
        return np.repeat(self.starts, self.lengths)

    @cached_property
    def ages(self) -> Rows:
        """For each row, how many precede it in its run."""
        return np.arange(len(self)) - self.firsts

    @cached_property
    def centre(self) -> Floats:
        """Each output's mean; for an angle, its mean direction."""
        centre = self.y.mean(axis=0)
        for i in self.angles:
            centre[i] = np.angle(np.exp(1j * self.y[:, i]).mean())
        return centre

    @cached_property
    def offsets(self) -> Floats:
        """Each output's distance from the centre."""
        return wrap(self.y - self.centre, self.angles)

    @cached_property
    def deviation(self) -> Floats:
        """Each output's standard deviation. It is never 0."""
        return _rms_or_size(self.offsets, self.centre)

    @cached_property
    def scaling(self) -> Scaling:
        """The scaling of every member that is fitted to these samples."""
        centre, scale = self.centre.copy(), self.deviation.copy()
        centre[list(self.angles)], scale[list(self.angles)] = 0, 1
        steps = np.diff(self.y, axis=0)[self.ages[1:] > 0]
        step = _rms_or_size(steps, self.deviation) if len(steps) else scale
        u_centre = self.u.mean(axis=0)
        return Scaling(centre, scale, step / scale, u_centre, _rms_or_size(self.u - u_centre, u_centre), self.angles)

    @property
    def mostly_measured(self) -> Flags:
        """For each output, whether few readings are missing.

        An interpolated one has seen the future, and would pass for the cause of anything.
        """
        return self.measured.mean(axis=0) > _MOSTLY_MEASURED

    @cached_property
    def moved(self) -> list[bool]:
        """For each input, whether it ever differed."""
        return (np.ptp(self.u, axis=0) > _STILL * np.abs(self.u[0])).tolist()

    @cached_property
    def correlation_rows(self) -> int:
        """The outputs' correlation time: about how many samples they take to move by their deviation."""
        lag, sparse = 1, np.arange(0, len(self), 1 + len(self) // _CORRELATION_PROBES)
        while len(rows := sparse[self.ages[sparse] >= lag]) > len(sparse) // 2:
            if np.median(np.mean(((self.y[rows] - self.y[rows - lag]) / self.deviation) ** 2, axis=0)) > 1:
                break
            lag += 1 + lag // 2
        return lag

    def delayed_inputs(self, delays: tuple[int, ...]) -> Floats:
        """The scaled (rows, inputs), each this many rows late. Before its run began, an input had its first value."""
        rows = np.maximum(np.arange(len(self))[:, None] - np.array(delays, np.intp), self.firsts[:, None])
        return (np.take_along_axis(self.u, rows, axis=0) - self.scaling.u_centre) / self.scaling.u_scale

    @property
    def horizon(self) -> int:
        """The length, in samples, of free runs that show the slowest response."""
        usual = min(_CORRELATION_TIMES * self.correlation_rows, _USUAL_LONGEST_HORIZON)
        return max(usual, self.correlation_rows // 2, _SHORTEST_HORIZON)

    def affordable(self, horizon: int) -> int:
        """That horizon, or the longest of which these samples hold several."""
        return max(min(horizon, len(self) // 4, int(self.lengths.max())), 4)


def lone_wild_readings(y: Floats, u: Floats, starts: np.ndarray) -> np.ndarray:
    """(rows, outputs): the outputs' spikes. There are none if an input has spikes too, which they may answer.

    `starts` flags the first row of each run.
    """
    return np.zeros(y.shape, bool) if _spikes(u, starts).any() else _spikes(y, starts)


def _spikes(signals: Floats, starts: np.ndarray) -> np.ndarray:
    """Lone readings far from two neighbours that agree, and far beyond the signal's usual roughness."""
    spikes = np.zeros(signals.shape, bool)
    if len(signals) >= _FEWEST_FOR_SPIKES:
        jump = np.abs(signals[1:-1] - (signals[:-2] + signals[2:]) / 2)
        usual = np.quantile(jump[:: 1 + len(jump) // _SPIKE_PROBES], _ROUGHNESS_QUANTILE, axis=0)
        low, high = np.quantile(signals[:: 1 + len(jump) // _SPIKE_PROBES], _RANGE_QUANTILES, axis=0)
        lone = (np.abs(signals[2:] - signals[:-2]) < _NEIGHBOURS_AGREE * jump) & ~(starts[1:-1] | starts[2:])[:, None]
        least = np.maximum(_SPIKE_OVER_ROUGHNESS * usual, _SPIKE_OVER_RANGE * (high - low))
        spikes[1:-1] = lone & (jump > least) & (usual > 0)
    return spikes


def clear_of_limits(values: Floats, lags: int) -> np.ndarray:
    """For each row, whether it and the `lags` before lie inside the range. A controller at a limit follows nothing."""
    inside = (values > values.min()) & (values < values.max())
    return np.convolve(inside, np.ones(lags + 1))[: len(values)] > lags


def _rms_or_size(offsets: Floats, size: Floats) -> Floats:
    """Root mean square; a signal that never moved gets its own size, or 1."""
    rms = np.sqrt(np.mean(offsets**2, axis=0))
    return np.where(rms > _STILL * np.abs(size) + 1e-100, rms, np.where(np.abs(size) > 1e-100, np.abs(size), 1.0))
