"""A model's free run over samples: it gets the inputs, and measurements only where a stretch starts."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.logs.samples import Samples
from rtsid.logs.timing.sampling import DT_TOLERANCE
from rtsid.model.member import wrap
from rtsid.model.model import Model

WARM_UP = 50  # readings from which a stretch gets its state
MOST_STRETCHES = 3000
_STABLE_HORIZON = 500  # samples in a stretch, if the rig settles
_TIME_CONSTANTS_TO_SETTLE = 5


class FreeRun(NamedTuple):
    """Simulated outputs and their errors, both (rows, outputs)."""

    horizon: int
    """The length of a stretch, in samples."""
    y: Floats
    """As simulated. NaN in the rows that were not."""
    residuals: Floats
    """Measured minus simulated; for an angle, the short way round."""

    @property
    def rms(self) -> list[float]:
        return [math.sqrt(np.nanmean(np.square(np.clip(column, -1e150, 1e150)))) for column in self.residuals.T]


class Validation(NamedTuple):
    """How well a model simulates a log that it was not fitted to."""

    source: str
    rows: int
    horizon: int
    errors: dict[str, dict[str, float]]
    """For each output, the RMS error of the model, of the best linear model, and of guessing the mean."""

    def summary(self) -> dict[str, Any]:
        return self._asdict()

    def describe(self, model: Model) -> list[str]:
        lines = [f"{'validation':<14}{self.source}, in free runs of {self.horizon * model.dt:.3g} s"]
        for name, error in self.errors.items():
            amount = f"{error['model']:.3g} {model.units.get(name, '')}".rstrip()
            beside = f"linear model {error['linear']:.3g}, constant {error['constant']:.3g}"
            lines.append(f"{'':<14}{name}: {amount} RMS; {beside}")
        return lines


def free_run(model: Model, samples: Samples, horizon: int | None = None) -> FreeRun:
    """Of a very long log, evenly spread stretches are simulated."""
    check_sample_time(samples, model.dt, "the model")
    horizon = horizon or _horizon(model)
    y = np.full_like(samples.y, math.nan)
    for run, start, stop in stretches(model, samples, horizon, MOST_STRETCHES):
        warm = _warm_up(model, run)
        y[start:stop] = model.simulate(samples.u[start - warm : stop], samples.y[start - warm : start])[warm:]
    residuals = samples.y - y
    require_readings(samples, residuals)
    wrap(residuals, tuple(model.outputs.index(name) for name in model.angles))
    return FreeRun(horizon, y, residuals)


def require_readings(samples: Samples, residuals: Floats) -> None:
    if unseen := np.flatnonzero(np.isnan(residuals).all(axis=0)).tolist():
        raise InputError(
            f'{samples.source} has no reading of "{samples.outputs[unseen[0]]}" to compare the model with.'
        )


def stretches(model: Model, samples: Samples, horizon: int, most: int) -> list[tuple[slice, int, int]]:
    """Cut the samples into at most `most` stretches. Each is its run, its first row and the row after its last."""
    every = [
        (run, start, min(start + horizon, run.stop))
        for run in samples.runs()
        for start in range(run.start + _warm_up(model, run), run.stop, horizon)
    ]
    if not every:
        raise InputError(f"{samples.source} has no two whole samples in a row to compare the model with.")
    return every[:: math.ceil(len(every) / most)]


def _warm_up(model: Model, run: slice) -> int:
    return int(min(max(WARM_UP, model.lags), (run.stop - run.start + 3) // 4))


def validate(model: Model, samples: Samples) -> Validation:
    horizon = _horizon(model)
    ours, linear = (free_run(each, samples, horizon).rms for each in (model, model.linear))
    constant = samples.spread
    errors = {
        name: {"model": ours[i], "linear": linear[i], "constant": constant[i]} for i, name in enumerate(model.outputs)
    }
    return Validation(samples.source, len(samples.y), horizon, errors)


def check_sample_time(samples: Samples, dt: float, other: str) -> None:
    if abs(samples.dt / dt - 1) > DT_TOLERANCE:
        raise InputError(
            f"{samples.source} has a sample every {samples.dt:g} s, and {other} every {dt:g} s. "
            "A model holds for one sample time."
        )


def settles(model: Model) -> bool:
    """Whether a held input surely brings the outputs to rest, and soon enough for the data to have shown it."""
    if not (model.evidence.fitted and model.inputs):
        return False
    quick = all(
        mode.rate.value * model.dt * max(model.horizon, _STABLE_HORIZON / _TIME_CONSTANTS_TO_SETTLE) < -1
        for mode in model.modes
    )
    return quick and all(mode.surely_decays for mode in model.modes[:1])


def _horizon(model: Model) -> int:
    """An error does not build up in a rig that settles, so there the stretches can be long."""
    return max(model.horizon, _STABLE_HORIZON if settles(model) else 1)
