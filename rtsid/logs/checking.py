"""Whether a model still fits its rig, and what has changed."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.identify.process.readings import Run, wild_readings
from rtsid.identify.samples import lone_wild_readings
from rtsid.logs.changes import NEGLIGIBLE, Change, Diagnosis
from rtsid.logs.columns.wraps import wrap_notes
from rtsid.logs.departed_runs import DepartedRuns
from rtsid.logs.freerun import MOST_STRETCHES, check_sample_time, require_readings, settles
from rtsid.logs.names import require
from rtsid.logs.samples import ReadOptions, Samples, is_model_file, read_samples
from rtsid.logs.timing.clock import LATE
from rtsid.model.departures import Departures, jackknife_models, sensor_noise
from rtsid.model.model import Model, load

_TRIALS, _LEVELS = 8, 4  # two models are compared on so many runs, each of so many random steps


class OutputFit(NamedTuple):
    fits: bool
    error: float
    limit: float
    unexplained: float
    """The error that is left once the changes are allowed for."""


@dataclass(frozen=True)
class Verdict:
    """What `check` found. It is true if the model fits every output."""

    outputs: dict[str, OutputFit]
    changes: tuple[Change, ...]
    """Those that the samples show surely, even if they are too small to fail the check."""
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return all(output.fits for output in self.outputs.values())

    def __bool__(self) -> bool:
        return self.ok

    def describe(self) -> list[str]:
        lines = [f"{name}: free-run error {o.error:.3g} RMS, limit {o.limit:.3g}" for name, o in self.outputs.items()]
        lines += map(str, self.changes)
        louder = {change.signal: change.size.high for change in self.changes if change.kind == "noise"}
        for name, output in self.outputs.items():
            if not output.fits and output.unexplained > output.limit * max(louder.get(name, 1), 1):
                lines.append(
                    f'"{name}" has changed in another way, or was driven beyond what the model knows: an error of '
                    f"{output.unexplained:.3g} is left" + (", so take these sizes as rough." if self.changes else ".")
                )
        return [*self.notes, *lines, *(["The model still fits."] if self.ok else [])]

    def summary(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "outputs": {name: output._asdict() for name, output in self.outputs.items()},
            "changes": [{"kind": each.kind, "signal": each.signal, **asdict(each.size)} for each in self.changes],
            "notes": list(self.notes),
        }


def check(model: Model | StrPath, newer: Any, tolerance: float = 2, **options: Unpack[ReadOptions]) -> Verdict:
    """Does the model fit a log, a recording, a data frame, a run's trace, or a newer model of the same rig?

    It does if its free runs err by at most `tolerance` times its own error. The options are those of `logs.fit`.
    """
    if not tolerance > 0:
        raise InputError(f"--tolerance must be positive, not {tolerance:g}.")
    model = model if isinstance(model, Model) else load(model)
    newer = load(newer) if isinstance(newer, str | os.PathLike) and is_model_file(newer) else newer
    if not all(each.evidence.fitted for each in (model, newer) if isinstance(each, Model)):
        raise InputError("the model has learned from too few samples to be checked against anything.")
    jackknife_outputs, noise = list[Floats](), None
    if isinstance(newer, Model):
        samples, jackknife_outputs = _simulated(model, newer)
        noise = sensor_noise(newer)[[newer.outputs.index(name) for name in model.outputs]]
    elif hasattr(newer, "between"):
        samples = _traced(model, newer)
    else:
        advice = "Give the --signal that the model was fitted with, or name the columns with --columns."
        samples = read_samples(newer, model.outputs, model.inputs, advice=advice, step_s=model.dt, **options)
    check_sample_time(samples, model.dt, "the model")
    samples = _as_fitted(model, samples)
    own = None if isinstance(newer, Model) else _own_samples(model)
    diagnosis, unchanged = Diagnosis(model, samples, jackknife_outputs), Diagnosis(model, own) if own else None
    with np.errstate(all="ignore"):
        errors, usual = _errors(model, samples), _errors(model, own) if own else 0
        changes = (*diagnosis.changes(unchanged), *diagnosis.noise_changes(unchanged, noise))
        left = _rms(diagnosis.residuals)
    scaling = model.reference.scaling
    floor = np.maximum(model.evidence.errors[0, :, 2], NEGLIGIBLE * scaling.y_scale * scaling.y_step)
    if isinstance(newer, Model):  # its readings would have had its own errors too
        errors = np.hypot(errors, [newer.errors[name].model.value for name in model.outputs])
    figures = np.column_stack([errors, tolerance * np.fmax(floor, usual), left]).tolist()
    outputs = {name: OutputFit(row[0] <= row[1], *row) for name, row in zip(model.outputs, figures, strict=True)}
    notes = [*samples.notes, *wrap_notes(samples, model.angles)]
    if changes and not model.trust.ok:
        notes.append("The model is not trusted, so what is named as a change may be its own error.")
    return Verdict(outputs, changes, tuple(notes))


def _errors(model: Model, samples: Samples) -> Floats:
    require_readings(samples, residuals := DepartedRuns(model, samples, MOST_STRETCHES).residuals(Departures()))
    return _rms(residuals)


def _rms(residuals: Floats) -> Floats:
    return np.sqrt(np.nanmean(residuals.clip(-1e150, 1e150) ** 2, axis=0))


def _own_samples(model: Model) -> Samples | None:
    """The samples that the model keeps, from after the rig's last change."""
    if not model.experience:
        return None
    table = model.experience.table()
    if model.evidence.held_out:  # a process model is fitted to all
        table = table[table[:, -2] >= model.experience.changed_at]
    y, u = np.hsplit(table[:, :-2], [len(model.outputs)])
    own = Samples("the model", list(model.outputs), list(model.inputs), y, u, table[:, -1] > 0, model.dt)
    return _as_fitted(model, own) if (~own.gaps[1:]).any() else None


def _as_fitted(model: Model, samples: Samples) -> Samples:
    """Without the wild readings that the fit of such a model would have set aside."""
    if model.evidence.held_out:
        wild = lone_wild_readings(samples.y, samples.u, samples.gaps)
    else:
        wild, runs = np.zeros(samples.y.shape, bool), list(samples.runs())
        found = wild_readings([Run(samples.u[run, 0], samples.y[run, 0]) for run in runs])[0] if runs else []
        for run, flags in zip(runs, found, strict=True):
            wild[run, 0] = flags
    notes = [f"{wild.sum()} wild readings were set aside."] * bool(wild.any())
    return replace(samples, y=np.where(wild, np.nan, samples.y), notes=samples.notes + notes)


def _traced(model: Model, trace: Any) -> Samples:
    names = list(trace)
    table = np.column_stack([trace[names[require(n, names, "the trace", "")]] for n in model.outputs + model.inputs])
    steps = np.diff(trace.time_s, prepend=-np.inf)
    dt, (y, u) = float(np.median(steps[1:])) if len(steps) > 1 else model.dt, np.hsplit(table, [len(model.outputs)])
    return Samples("the trace", list(model.outputs), list(model.inputs), y, u, steps > LATE * dt, dt)


def _simulated(model: Model, newer: Model) -> tuple[Samples, list[Floats]]:
    """The newer model's answer to steps within the range that both have seen, and that of its jackknife models."""
    if (set(model.outputs), set(model.inputs)) != (set(newer.outputs), set(newer.inputs)):
        raise InputError(f"the models have other signals: {model!r} and {newer!r}.")
    ranges = np.array([[each.ranges[name] for name in newer.inputs] for each in (model, newer)]).reshape(2, -1, 2)
    low, high = ranges[..., 0].max(axis=0), ranges[..., 1].min(axis=0)
    if (low > high).any():
        raise InputError("the models were fitted on ranges of input that do not overlap, so they cannot be compared.")
    hold, (y0, u0) = model.horizon if settles(newer) else max(model.horizon // _LEVELS, 2), newer.operating_point
    u = np.random.default_rng(0).uniform(low, high, (_TRIALS, _LEVELS + 1, len(low)))
    u[:, 0] = u0
    u = u.repeat(hold, axis=1)
    order = [newer.outputs.index(name) for name in model.outputs], [newer.inputs.index(name) for name in model.inputs]
    others = jackknife_models(newer)
    y, *jackknife_outputs = (np.vstack(list(each.simulate(u, y0[None])))[:, order[0]] for each in (newer, *others))
    gaps, inputs = np.arange(len(y)) % u.shape[1] == 0, np.vstack(list(u))[:, order[1]]
    return Samples(
        "the newer model", list(model.outputs), list(model.inputs), y, inputs, gaps, newer.dt
    ), jackknife_outputs
