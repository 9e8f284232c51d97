"""A model: an immutable snapshot that simulates, linearises, explains itself, and is saved."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtsid._statespace import StateSpace
from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.estimate import Estimate
from rtsid.files import StrPath, write_atomically
from rtsid.lti import Linear, TransferFunction, fit_transfer_function, fitted_frequencies
from rtsid.model import explain, simulation, storage
from rtsid.model.arguments import as_point, as_rows, check_dt
from rtsid.model.evidence import BANDS, FOLDS, Evidence, Trust
from rtsid.model.experience import Experience
from rtsid.model.linearize import drift, linearize, state_at
from rtsid.model.member import LearnedDynamics, require, wrap
from rtsid.model.response import Gain, Mode, Response, dead_span, slowest_time_s
from rtsid.model.simulation import Band, Blend
from rtsid.notebook import Displayed

SPAN = 0.2  # in deviations of each signal: how far to either side the secants of a linearisation reach
_MOST_READABLE_ORDER = 4  # of a transfer function, unless one is asked for
_MOST_ORDER = 12
_BATCH_AXES = 3  # (runs, rows, signals)


class Errors(NamedTuple):
    """RMS errors of free runs on samples that were left out of the fit, in the output's units."""

    model: Estimate
    linear: Estimate
    trivial: Estimate
    """The better of holding the last value and guessing the mean."""


@dataclass(frozen=True, eq=False, repr=False)
class Model(Displayed):
    """Made by `Identifier.model()` or `rtsid.load`. Whatever it says or does comes from its one `member`.

    >>> import rtsid
    >>> model = rtsid.logs.fit("examples/motor.csv", outputs="speed", inputs="pwm").model
    >>> model.trust.ok, round(model.time_constants[0].value, 1)
    (True, 0.2)
    >>> model.simulate(u=[120] * 100, y_past=[[0]])[-1].round(-1)  # the speed after 2 s
    array([400.])
    """

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float
    samples: int
    changes: int
    member: LearnedDynamics
    """The equations: a NARX model, or one with latent states."""
    reference: LearnedDynamics
    """The best linear member, to compare with."""
    evidence: Evidence
    trust: Trust
    notes: tuple[str, ...] = ()
    """Things noticed in the data that do not withhold trust."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    discerned: dict[str, Any] | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    blend: Blend | None = None
    """Only from a file of version 1, whose free runs are those of several members. `member` is the first of them."""
    rivals: tuple[LearnedDynamics, ...] = ()
    """Other equations that the samples allow, where the jackknife does not stand for them."""
    experience: Experience | None = None
    """The samples from which `Identifier.resume` goes on learning."""
    context: Mapping[str, Estimate] = field(default_factory=dict)
    """If samples from before a change were fitted too: each input's gain now, over that in the first of them."""

    def __post_init__(self) -> None:
        ny, nu, evidence = len(self.outputs), len(self.inputs), self.evidence
        require(0 < self.dt < math.inf, "the sample time is not positive")
        require(self.shares.shape == (len(self.members), ny), "the shares do not match the members")
        require(not self.blend or self.blend.fences.shape == (len(self.members), 2, ny), "the fences are cut short")
        for scaling in (member.scaling for member in (*self.members, self.reference, *self.rivals)):
            sizes = len(scaling.y_scale), len(scaling.u_scale), scaling.angles
            require(sizes == (ny, nu, self.reference.scaling.angles), "a member has other signals than its model")
        require(evidence.errors.shape == (3, ny, 3) and evidence.ranges.shape == (3, ny + nu), "a table is cut short")
        require(evidence.jackknife_weights.shape == (FOLDS, len(self.member.weights)), "the jackknife is cut short")
        require(evidence.noise.shape == (ny,) and evidence.margins.shape == (2, BANDS, ny), "the noise is cut short")
        require(len(evidence.resolution) in (0, ny), "the resolution is cut short")
        require(all(each.value for each in self.context.values()), "a gain of its context is 0")
        require(len(self.trust.codes) == len(self.trust.reasons), "a reason is missing")
        require(not self.experience or self.experience.width == ny + nu, "its samples are of other signals")

    @property
    def members(self) -> tuple[LearnedDynamics, ...]:
        return self.blend.members if self.blend else (self.member,)

    @property
    def shares(self) -> Floats:
        """(members, outputs): the share of each of `members` in each output."""
        return self.blend.shares if self.blend else np.ones((1, len(self.outputs)))

    @property
    def running_members(self) -> tuple[tuple[LearnedDynamics, ...], Floats, Floats | None]:
        """`members`, `shares` and the fences. If there are any, `reference` comes last, for when no other is left."""
        if not self.blend or (np.abs(self.blend.fences) >= simulation.UNFENCED).all():
            return self.members, self.shares, None
        last = np.full(len(self.outputs), simulation.FALLBACK_SHARE)
        return (*self.members, self.reference), np.vstack([self.shares, last]), self.blend.fences

    @property
    def state_space(self) -> StateSpace:
        """The compiled equations: a state, its step, its outputs, their Jacobians and a filter."""
        return self.member.state_space

    @property
    def angles(self) -> tuple[str, ...]:
        return tuple(self.outputs[i] for i in self.reference.scaling.angles)

    @cached_property
    def lags(self) -> int:
        """The rows of outputs and inputs that one prediction reads."""
        return max(member.window for member in self.members)

    @property
    def delays(self) -> dict[str, int]:
        """For each input, the samples that it takes to act beyond the usual one."""
        return dict(zip(self.inputs, self.member.shape.delays, strict=True))

    @property
    def delay(self) -> int:
        """The least of `delays`."""
        return min(self.delays.values(), default=0)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each signal among the samples fitted."""
        low, _, high = self.evidence.ranges.tolist()
        return dict(zip(self.outputs + self.inputs, zip(low, high, strict=True), strict=True))

    @property
    def horizon(self) -> int:
        """The length, in samples, of the free runs behind `errors`."""
        return self.evidence.horizon

    @property
    def noise(self) -> dict[str, float]:
        """Each output's RMS error one sample ahead, which on most rigs is the sensor's noise."""
        return dict(zip(self.outputs, self.evidence.noise.tolist(), strict=True))

    @property
    def deadband(self) -> dict[str, tuple[float, float]]:
        """For each input that has one, the span nearest zero, within the range seen, in which it does nothing."""
        ranges = self.ranges
        found = {name: dead_span(self.member, i, *ranges[name]) for i, name in enumerate(self.inputs)}
        return {name: span for name, span in found.items() if span}

    @property
    def operating_point(self) -> tuple[Floats, Floats]:
        """A typical (y, u): the default wherever one is asked for."""
        point = self.evidence.ranges[1].copy()
        return point[: len(self.outputs)], point[len(self.outputs) :]

    @property
    def errors(self) -> dict[str, Errors]:
        """Each output's RMS errors in free runs, beside those of the best linear model and of a trivial guess."""
        by_output = self.evidence.errors.transpose(1, 0, 2).tolist()
        return {
            name: Errors(*(Estimate(*row) for row in rows)) for name, rows in zip(self.outputs, by_output, strict=True)
        }

    @cached_property
    def gains(self) -> dict[tuple[str, str], Gain]:
        """The steady gains by (output, input), at `operating_point`."""
        return self.gains_at()

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """The poles that a step response shows at `operating_point`, slowest first."""
        return self.modes_at()

    @property
    def time_constants(self) -> tuple[Estimate, ...]:
        """In seconds, of the modes that decay without ringing."""
        return tuple(mode.time_constant for mode in self.modes if mode.pole.real < 0 and not mode.pole.imag)

    def gains_at(self, y: ArrayLike | None = None, u: ArrayLike | None = None) -> dict[tuple[str, str], Gain]:
        gains = self._response(y, u).gains(self.outputs, self.inputs)
        return {pair: gain.widened(self.context.get(pair[1])) for pair, gain in gains.items()}

    def modes_at(self, y: ArrayLike | None = None, u: ArrayLike | None = None) -> tuple[Mode, ...]:
        return self._response(y, u).modes(self.horizon)

    @cached_property
    def linear(self) -> Model:
        """The best linear model of the same samples, to compare with."""
        if self.reference is self.member:
            return self
        old, jackknife_weights = self.evidence, np.tile(self.reference.weights, (FOLDS, 1))
        evidence = replace(
            old, errors=old.errors[[1, 1, 2]], margins=old.margins[[1, 1]], jackknife_weights=jackknife_weights
        )
        return self._copy(member=self.reference, blend=None, evidence=evidence, rivals=())

    def with_member(self, member: LearnedDynamics) -> Model:
        """The same with other equations, such as a rival's, to linearise or simulate. Its evidence is not theirs."""
        return self._copy(member=member, blend=None, rivals=())

    def with_experience(self, experience: Experience | None) -> Model:
        """The same with these stored samples. With None it holds none, and its file is small."""
        return self._copy(experience=experience)

    def simulate(self, u: ArrayLike, y_past: ArrayLike) -> Floats:
        """The outputs for each row of `u`. They begin with `y_past`, from which the state is estimated.

        NaN in `y_past` is an output that was not measured. A `u` of three axes is a batch of runs, which share one
        `y_past` or have one each.
        """
        if isinstance(u, np.ndarray | list) and _axes(u) == _BATCH_AXES:
            pasts: Any = y_past if _axes(y_past) == _BATCH_AXES else [y_past] * len(u)
            if len(pasts) != len(u):
                raise InputError(f"u has {len(u)} runs, but y_past has {len(pasts)}.")
            return np.array(list(map(self.simulate, u, pasts))).reshape(*np.shape(u)[:2], len(self.outputs))
        inputs, past = self._run(u, y_past)
        if self.blend:
            path = self.blend.free_run(self.reference, inputs, past)
        else:
            path = simulation.free_run(self.member, inputs, past)
        return np.vstack([past, wrap(path, self.reference.scaling.angles)])

    def predict(self, u: ArrayLike, y_past: ArrayLike) -> Band:
        """`simulate` as `mean`, with the `low` and `high` between which 95% of the readings will lie."""
        inputs, past = self._run(u, y_past)
        mean = self.simulate(inputs, past)
        with np.errstate(all="ignore"):
            half = np.vstack([np.zeros_like(past), simulation.half_widths(self.member, self.evidence, inputs, past)])
        return Band(mean, mean - half, mean + half)

    def linearize(self, y: ArrayLike | None = None, u: ArrayLike | None = None, span: float = SPAN) -> Linear:
        """The linear system about (y, u), from secants over `span` deviations of each signal to either side."""
        if not 0 < span < math.inf:
            raise InputError(f"span must be positive, not {span}.")
        y, u = self._point(y, u)
        return linearize(self.member, self.reference.scaling, state_at(self.member, y, u), u, self.dt, span)

    def drift(self, y: ArrayLike | None = None, u: ArrayLike | None = None) -> Floats:
        """How far the first states of `linearize` move in a sample after standing at (y, u): 0 at rest."""
        return drift(self.member, *self._point(y, u))

    @cached_property
    def usual_drift(self) -> Floats:
        """About how far each of those states moves in a usual sample."""
        return self.member.usual_steps(self.reference.scaling)

    def transfer_function(
        self, output: str | None = None, input: str | None = None, order: int | None = None
    ) -> TransferFunction:
        """From one input to one output at `operating_point`, in continuous time and of the least order that fits."""
        i, j = _place(output, self.outputs, "output"), _place(input, self.inputs, "input")
        integrators = self.gains[self.outputs[i], self.inputs[j]].integrators
        if order is not None and not (isinstance(order, int) and integrators <= order <= _MOST_ORDER):
            raise InputError(f"order must be a whole number from {integrators} to {_MOST_ORDER}, not {order!r}.")
        least, most = (0, _MOST_READABLE_ORDER) if order is None else (order - integrators,) * 2
        slowest = min(slowest_time_s(self.modes), self.samples * self.dt)
        hertz, system = fitted_frequencies(self.dt, max(slowest, self.dt)), self.linearize()
        # Holding the input between samples delays the part that passes through the states by half a sample.
        held = np.exp(1j * np.pi * hertz * self.dt)
        response = (system.frequency_response(hertz)[:, i, j] - system.D[i, j]) * held + system.D[i, j]
        delay = self.delays[self.inputs[j]] * self.dt
        return fit_transfer_function(hertz, response, delay, integrators, range(least, most + 1))

    def to_control(self, y: ArrayLike | None = None, u: ArrayLike | None = None) -> Any:
        """`linearize` as a python-control StateSpace."""
        try:
            import control
        except ImportError as error:
            raise InputError("to_control needs python-control: pip install control") from error
        # python-control keeps the dot for naming a signal of a subsystem.
        inputs, outputs = ([name.replace(".", "_") for name in names] for names in (self.inputs, self.outputs))
        return control.ss(*self.linearize(y, u), inputs=inputs, outputs=outputs)

    def replace(
        self,
        *,
        dt: float | None = None,
        parameters: Mapping[str, float] | None = None,
        discerned: dict[str, Any] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> Model:
        """A copy with these changed. A new `dt` only relabels time: nothing is resampled."""
        return self._copy(
            dt=self.dt if dt is None else check_dt(dt),
            parameters=self.parameters if parameters is None else dict(parameters),
            discerned=self.discerned if discerned is None else discerned,
            units=self.units if units is None else dict(units),
        )

    def summary(self) -> dict[str, Any]:
        """What the model says about itself, ready for JSON."""
        return explain.summary(self)

    def describe(self) -> list[str]:
        """The same, as lines for people."""
        return explain.describe(self)

    def to_bytes(self) -> bytes:
        return storage.pack(self)

    @classmethod
    def from_bytes(cls, content: bytes, source: str = "this") -> Model:
        return storage.unpack(content, cls, source)

    def save(self, path: StrPath) -> None:
        write_atomically(path, self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        trust = "trusted" if self.trust.ok else f"untrusted ({', '.join(dict.fromkeys(self.trust.codes))})"
        signals = explain.signal_names(self)
        return f"<Model of {signals}: {self.member.name}, dt {self.dt:g} s, {self.samples} samples, {trust}>"

    def _copy(self, **changed: Any) -> Model:
        """A changed copy, without the checks or the cached properties: the loop makes one on a tick."""
        model = object.__new__(Model)
        vars(model).update(self._field_values(), **changed)
        return model

    def _field_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def _run(self, u: ArrayLike, y_past: ArrayLike) -> tuple[Floats, Floats]:
        inputs, past = as_rows(u, self.inputs, "u"), as_rows(y_past, self.outputs, "y_past", missing=True)
        if not 1 <= len(past) <= len(inputs):
            raise InputError(f"y_past has {len(past)} rows, but needs at least one and at most the {len(inputs)} of u.")
        return inputs, past

    def _point(self, y: ArrayLike | None, u: ArrayLike | None) -> tuple[Floats, Floats]:
        usual_y, usual_u = self.operating_point
        return (
            usual_y if y is None else as_point(y, self.outputs, "y"),
            usual_u if u is None else as_point(u, self.inputs, "u"),
        )

    def _response(self, y: ArrayLike | None, u: ArrayLike | None) -> Response:
        return Response(
            self.member, self.evidence.jackknife_weights, self.reference.scaling, *self._point(y, u), self.dt, SPAN
        )


def _axes(table: Any) -> int:
    """The number of axes of an array, or of nested lists even if they are ragged."""
    return 1 + _axes(table[0]) if isinstance(table, list | tuple) and table else getattr(table, "ndim", 0)


def _place(name: str | None, names: tuple[str, ...], kind: str) -> int:
    if name is None and len(names) == 1:
        return 0
    if name not in names:
        raise InputError(f"name one {kind} of the model, which has {', '.join(names) or 'none'}.")
    return names.index(name)


def load(path: StrPath) -> Model:
    """A model that `Model.save` wrote."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(storage.LARGEST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    return Model.from_bytes(content, str(path))
