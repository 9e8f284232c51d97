"""A plant's parameters from a log: their course over time, and a fit to all of it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rtsid.arrays import Floats
from rtsid.discern import Discerner, for_plant
from rtsid.discern.batch import Stretch, fit_whole
from rtsid.discern.simulated_runs import ReferenceRun
from rtsid.estimate import Estimates, ParameterEstimate
from rtsid.files import StrPath
from rtsid.identify.repeated_readings import fresh_readings
from rtsid.logs.names import plant_places
from rtsid.logs.samples import Samples
from rtsid.plants.plant import Plant, bounds

_MOST_HISTORY = 4000  # rows
_MOST_FITTED = 200_000  # rows
_CHECKPOINTS = 200  # times that the Discerner's estimates are kept, over the log
# A parameter has moved if its interval misses the fit by this share of its value, at this share of the checkpoints.
_MOVED, _OFTEN = 0.05, 0.25
_REPORTED_RANGE = (0.1, 0.9)  # quantiles


def plant_on(plant: Plant, samples: Samples) -> Plant:
    """The plant at the log's rate. A recording also knows which inputs were commands."""
    if samples.recording:
        return plant.on_rig(samples.recording.header.rig)
    return plant if plant.dt == samples.dt else plant.replace(dt=samples.dt)


def plant_signals(plant: Plant, samples: Samples, y: Floats, u: Floats) -> tuple[Floats, Floats]:
    """Outputs and inputs in the plant's order. A slow sensor's reading counts once, however long it is repeated."""
    y = y[:, plant_places(plant.measured, samples.outputs, "--outputs")]
    u = u[:, plant_places(list(plant.inputs), samples.inputs, "--inputs")]
    return np.where(fresh_readings(y, u), y, np.nan), u


def example_from(plant: Plant, blocks: list[tuple[bool, Floats, Floats]]) -> ReferenceRun:
    """The states that the Discerner finds in a log, and the noise that it ends with."""
    discerner, rows, noises = Discerner(plant), [], []
    for fresh, y, u in blocks:
        if fresh:
            discerner.gap()
        for k in range(len(y)):
            discerner.observe(y[k], u[k])
            rows.append((discerner.state, u[max(k - plant.delay, 0)], fresh and k == 0))
            noises.append(list(discerner.noise.values()))
    states, inputs, starts = map(np.array, zip(*rows, strict=True))
    return ReferenceRun(states, inputs, starts, np.median(noises[len(noises) // 2 :], axis=0))


class PhysicalFit:
    """Runs the online estimators over a log, and keeps its rows for a batch fit that starts from their values."""

    def __init__(self, plant: Plant, network: StrPath | None, noise: float | None, first: Samples, rows: int) -> None:
        self._plant, self._first = plant_on(plant, first), first
        plant_signals(plant, first, np.empty((0, len(first.outputs))), np.empty((0, len(first.inputs))))
        self._both = for_plant(self._plant, network, noise, live=False)
        assert self._both.discerner
        self._discerner, self._rows = self._both.discerner, rows
        self._history: list[Floats] = [np.empty((0, 1 + len(plant.parameters)))]
        self._log: list[Stretch] = []
        self._checkpoints: list[tuple[Estimates, Floats, list[float]]] = []  # with the state and the noise
        self._seen = self._kept = 0
        self._skipped = False

    def observe(self, gap: bool, row: int, y: Floats, u: Floats) -> None:
        """Take a block that starts at `row` of the log. Of a very long log, only some blocks are kept."""
        y, u = plant_signals(self._plant, self._first, y, u)
        if gap:
            self._both.gap()
        skipped = self._kept * self._rows > _MOST_FITTED * self._seen
        if not skipped:
            self._log.append(Stretch(gap or self._skipped, y, u))
            self._kept += len(y)
        every, spacing, self._skipped = 1 + self._rows // _MOST_HISTORY, 1 + self._rows // _CHECKPOINTS, skipped
        for at in range(0, len(y), spacing):
            values = self._both.observe_many(y[at : at + spacing], u[at : at + spacing])
            timed = np.column_stack([(row + at + np.arange(len(values))) * self._first.dt, values])
            self._history.append(timed[-(row + at) % every :: every].copy())
            if (self._seen + len(values)) // spacing > self._seen // spacing or not self._checkpoints:
                discerner = self._discerner
                self._checkpoints.append((discerner.estimates(), discerner.state, list(discerner.noise.values())))
            self._seen += len(values)

    def history(self) -> dict[str, Floats]:
        table = np.concatenate(self._history)
        return {name: table[:, [0, place]] for place, name in enumerate(self._plant.parameters, 1)}

    def estimates(self) -> Estimates:
        """Under "last" is the Discerner's value at the end, and under "cdn" the network's."""
        last, plant = self._both.estimates(), self._plant
        if not self._log:
            return last
        course = np.concatenate(self._history)[:, 1:]
        _, states, noises = zip(*self._checkpoints, strict=True)
        starts = np.median(course[len(course) // 4 :], axis=0), plant.values()
        inputs = np.concatenate([stretch.u for stretch in self._log])
        inputs = inputs[np.linspace(0, len(inputs) - 1, len(states)).astype(int)]
        states = np.clip(states, *bounds(plant.states))
        moves = plant.dynamics.advance_many(states, inputs, np.tile(starts[0], (len(inputs), 1))) - states
        steps = np.sqrt(np.mean(moves**2, axis=0))
        fitted = fit_whole(plant, self._discerner.coordinates, self._log, starts, np.median(noises, axis=0), steps)
        return {name: ParameterEstimate(last[name] | found, last=last[name].value) for name, found in fitted.items()}

    def notes(self, fitted: Estimates) -> Iterator[str]:
        """What to tell the user: that rows were left out, and which constants did not stay constant."""
        if self._kept < self._seen:
            yield f"The parameters are fitted to {self._kept:,} rows that are spread over the log."
        for name, found in fitted.items():
            value, others = (
                found["value"],
                [checkpoint[0][name] for checkpoint in self._checkpoints if not checkpoint[0][name]["cannot_tell"]],
            )
            apart = sum(
                not low - _MOVED * abs(value) <= value <= high + _MOVED * abs(value)
                for low, high in (each["interval"] for each in others)
            )
            if apart > _OFTEN * len(self._checkpoints) and name not in self._plant.drifting:
                low, high = np.quantile([each["value"] for each in others], _REPORTED_RANGE)
                yield (
                    f'"{name}" was fitted as a constant, but went from {low:.3g} to {high:.3g} in parts of the log. '
                    "If it does change, list it in the plant's `drifting`. If not, the equations lack something."
                )
