"""The estimators of a run, fed one paired sample at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rtsid.errors import InputError
from rtsid.identify.identifier import Identifier
from rtsid.logs.recording import Header
from rtsid.rig import Signal
from rtsid.runtime.timing import DISCERN, IDENTIFY, Timing

if TYPE_CHECKING:
    from rtsid.discern import Discernment
    from rtsid.identify.model import Model


class Estimators:
    def __init__(self, header: Header, timing: Timing, physics: Discernment | None = None) -> None:
        rig = header.rig
        outputs, inputs = ([signal.name for signal in signals] for signals in (rig.outputs, rig.inputs))
        self.identifier = Identifier(outputs, inputs, rig.dt, angles=list(header.angles), lags=header.lags)
        self.physics = physics
        self.parameters: Mapping[str, float] = physics.parameters if physics else {}
        self.samples = self.gaps = self.broken = 0
        self._units = {signal.name: signal.unit for signal in rig.outputs + rig.inputs if signal.unit}
        self._lap = timing.lap
        self._gap = False
        if physics:
            self._y_places = _places(physics.outputs, rig.outputs, "--outputs")
            self._u_places = _places(physics.inputs, rig.inputs, "--inputs")

    def observe(self, gap: bool, y: Sequence[float], u: Sequence[float]) -> None:
        if not (all(map(math.isfinite, y)) and all(map(math.isfinite, u))):
            self.broken += 1
            self._gap = True
            return
        if gap or self._gap:
            self._gap = False
            self.gaps += 1
            self.identifier.gap()
            if self.physics:
                self.physics.gap()
        self.samples += 1
        self.identifier.observe(y, u)
        self._lap(IDENTIFY)
        if self.physics:
            self.physics.observe([y[i] for i in self._y_places], [u[i] for i in self._u_places])
            self.parameters = self.physics.parameters
            self._lap(DISCERN)

    def model(self, dt: float, refine: bool = True) -> Model:
        return self.with_parameters(self.identifier.model(refine=refine).replace(dt=dt, units=self._units))

    def with_parameters(self, model: Model) -> Model:
        if not self.physics:
            return model
        return model.replace(parameters=self.parameters, discerned=self.physics.estimates())


def _places(wanted: Sequence[str], signals: Sequence[Signal], flag: str) -> list[int]:
    """Where the plant's signals are among the rig's. A lone signal on both sides needs no matching name."""
    names = [signal.name.casefold() for signal in signals]
    if len(wanted) == len(names) == 1:
        return [0]
    if missing := [name for name in wanted if name.casefold() not in names]:
        raise InputError(f'the plant needs "{missing[0]}", which the rig does not have. Check {flag}.')
    return [names.index(name.casefold()) for name in wanted]
