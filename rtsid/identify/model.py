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

from rtsid.errors import InputError
from rtsid.files import StrPath, write_atomically
from rtsid.identify import explain, storage
from rtsid.identify.arguments import as_point, as_rows, check_dt
from rtsid.identify.evidence import Evidence
from rtsid.identify.linearize import Linear, linearize
from rtsid.identify.member import UNFENCED, Floats, Member, no_limits, require
from rtsid.identify.response import Estimate, Gain, Mode, Response, dead_span
from rtsid.identify.samples import wrap
from rtsid.identify.trial import FOLDS
from rtsid.identify.trust import Trust

SPAN = 0.2


class Errors(NamedTuple):
    """RMS errors of free runs on samples that were left out of the fit, in the output's units."""

    model: Estimate
    linear: Estimate
    trivial: Estimate
    """The better of holding the last value and guessing the mean."""


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `Identifier.model()` or `rtsid.load`. It predicts the weighted mean of its members' free runs."""

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float
    samples: int
    changes: int
    members: tuple[Member, ...]
    """The first is the one that is linearised."""
    shares: Floats
    """Of each member in each output."""
    fences: Floats
    """For each member, a row of least and a row of greatest outputs. A run that passes them goes on without it."""
    reference: Member
    """The best linear member, which takes over if no other is left."""
    evidence: Evidence
    trust: Trust
    notes: tuple[str, ...] = ()
    """Things noticed in the data that do not withhold trust."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    discerned: dict[str, Any] | None = None
    units: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ny, nu, evidence = len(self.outputs), len(self.inputs), self.evidence
        require(self.members and self.shares.shape == (len(self.members), ny), "the shares do not match the members")
        require(self.fences.shape == (len(self.members), 2, ny), "the fences do not match the members")
        require(0 < self.dt < math.inf, "the sample time is not positive")
        for scaling in (member.scaling for member in (*self.members, self.reference)):
            sizes = len(scaling.y_scale), len(scaling.u_scale), scaling.angles
            require(sizes == (ny, nu, self.reference.scaling.angles), "a member has other signals than its model")
        require(evidence.errors.shape == (3, ny, 3) and evidence.ranges.shape == (3, ny + nu), "a table is cut short")
        require(evidence.replicas.shape == (FOLDS, len(self.members[0].weights)), "the replicas are cut short")
        require(evidence.noise.shape == (ny,), "the noise is cut short")
        require(len(self.trust.codes) == len(self.trust.reasons), "a reason is missing")

    @property
    def angles(self) -> tuple[str, ...]:
        return tuple(self.outputs[i] for i in self.reference.scaling.angles)

    @cached_property
    def lags(self) -> int:
        """The rows of outputs and inputs that one prediction reads."""
        return max(member.shape.history for member in self.members)

    @property
    def delays(self) -> dict[str, int]:
        """For each input, the samples that it takes to act beyond the usual one."""
        return dict(zip(self.inputs, self.members[0].shape.delays, strict=True))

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
        found = {name: dead_span(self.members[0], i, *ranges[name]) for i, name in enumerate(self.inputs)}
        return {name: span for name, span in found.items() if span}

    @property
    def operating_point(self) -> tuple[Floats, Floats]:
        """A typical (y, u): the default wherever one is asked for."""
        point = self.evidence.ranges[1].copy()
        return point[: len(self.outputs)], point[len(self.outputs) :]

    @property
    def errors(self) -> dict[str, Errors]:
        by_output = self.evidence.errors.transpose(1, 0, 2).tolist()
        return {
            name: Errors(*(Estimate(*row) for row in rows)) for name, rows in zip(self.outputs, by_output, strict=True)
        }

    @cached_property
    def gains(self) -> dict[tuple[str, str], Gain]:
        """By (output, input), at `operating_point`."""
        return self.gains_at()

    @cached_property
    def modes(self) -> tuple[Mode, ...]:
        """Slowest first, at `operating_point`."""
        return self.modes_at()

    @property
    def time_constants(self) -> tuple[Estimate, ...]:
        """In seconds, of the modes that decay without ringing."""
        return tuple(mode.time_constant for mode in self.modes if mode.pole.real < 0 and not mode.pole.imag)

    def gains_at(self, y: ArrayLike | None = None, u: ArrayLike | None = None) -> dict[tuple[str, str], Gain]:
        return self._response(y, u).gains(self.outputs, self.inputs, self.dt)

    def modes_at(self, y: ArrayLike | None = None, u: ArrayLike | None = None) -> tuple[Mode, ...]:
        return self._response(y, u).modes(self.dt, self.horizon)

    @cached_property
    def linear(self) -> Model:
        """The best linear model of the same samples, to compare with."""
        evidence = self.evidence
        replicas = np.tile(self.reference.weights, (FOLDS, 1))
        alone = replace(evidence, errors=evidence.errors[[1, 1, 2]], replicas=replicas)
        shares, fences = np.ones((1, len(self.outputs))), no_limits(len(self.outputs), UNFENCED)[None]
        return self._copy(members=(self.reference,), shares=shares, fences=fences, evidence=alone)

    def simulate(self, u: ArrayLike, y_past: ArrayLike) -> Floats:
        """The outputs for each row of `u`. They begin with `y_past`, from which the state is estimated."""
        inputs, past = as_rows(u, self.inputs, "u"), as_rows(y_past, self.outputs, "y_past")
        known, n, angles = len(past), len(inputs), self.reference.scaling.angles
        if not 1 <= known <= n:
            raise InputError(f"y_past has {known} rows, but needs at least one and at most the {n} of u.")
        result = np.zeros((n, past.shape[1]))
        result[:known] = past
        if angles and known > 1:
            past = past.copy()
            past[:, angles] = np.unwrap(past[:, angles], axis=0)
        window = np.array([[0, known if known <= self.lags else max(known - 2000, 1), known, known, n]])
        paths = np.array([member.predict(past, inputs, window, n - known) for member in self.members])
        shares = self.shares[:, None]
        if (astray := (paths < self.fences[:, None, 0]) | (paths > self.fences[:, None, 1])).any():
            shares = shares * ~np.logical_or.accumulate(astray.any(axis=2, keepdims=True), axis=1)
            shares = np.concatenate([shares, np.full_like(shares[:1], 1e-30)])
            paths = np.concatenate([paths, self.reference.predict(past, inputs, window, n - known)[None]])
            shares /= shares.sum(axis=0)
        result[known:] = (shares * paths).sum(axis=0)
        wrap(result[known:], angles)
        return result

    def linearize(self, y: ArrayLike | None = None, u: ArrayLike | None = None, span: float = SPAN) -> Linear:
        """The first member about (y, u), from secants over `span` deviations of each signal to either side."""
        if not 0 < span < math.inf:
            raise InputError(f"span must be positive, not {span}.")
        return linearize(self.members[0], *self._point(y, u), self.dt, span)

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
        signals = f"{', '.join(self.outputs)} from {', '.join(self.inputs) or 'no input'}"
        return f"<Model of {signals}: {self.members[0].name}, dt {self.dt:g} s, {self.samples} samples, {trust}>"

    def _copy(self, **changed: Any) -> Model:
        """Without the checks or the cached properties: the loop does this on a tick."""
        model = object.__new__(Model)
        vars(model).update({name: getattr(self, name) for name in self.__dataclass_fields__}, **changed)
        return model

    def _point(self, y: ArrayLike | None, u: ArrayLike | None) -> tuple[Floats, Floats]:
        usual_y, usual_u = self.operating_point
        return (
            usual_y if y is None else as_point(y, self.outputs, "y"),
            usual_u if u is None else as_point(u, self.inputs, "u"),
        )

    def _response(self, y: ArrayLike | None, u: ArrayLike | None) -> Response:
        return Response(self.members[0], self.evidence.replicas, *self._point(y, u), SPAN)


def load(path: StrPath) -> Model:
    """A model that `Model.save` wrote."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(storage.LARGEST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    return Model.from_bytes(content, str(path))
