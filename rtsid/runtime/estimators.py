"""The estimators of a run, fed one paired sample at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rtsid._tick import all_finite
from rtsid.identify.identifier import Identifier
from rtsid.identify.replacement import fitted_samples
from rtsid.logs.names import plant_places
from rtsid.logs.recording import Header
from rtsid.runtime.timing import DISCERN, IDENTIFY, Timing

if TYPE_CHECKING:
    from rtsid.discern import Discernment
    from rtsid.model.model import Model

_FIRST_EVERY, _MOST_EARLIER = 64, 256
_PHYSICS_ROWS = 3000


class Estimators:
    def __init__(self, header: Header, timing: Timing, physics: Discernment | None = None) -> None:
        rig = header.rig
        outputs, inputs = ([signal.name for signal in signals] for signals in (rig.outputs, rig.inputs))
        self.identifier = Identifier(outputs, inputs, rig.dt, angles=list(header.angles), lags=header.lags)
        if header.experience:
            self.identifier.recall(header.experience)
        self._recalled = self.identifier.samples
        self.physics = physics
        self.parameters: Mapping[str, float] = physics.parameters if physics else {}
        self.samples = self.gaps = self.broken = 0
        self._units = {signal.name: signal.unit for signal in rig.outputs + rig.inputs if signal.unit}
        self._lap = timing.lap
        self._gap = False
        self._earlier: list[dict[str, Any]] = []  # what was discerned at each multiple of `_earlier_every` samples
        self._earlier_every = _FIRST_EVERY
        if physics:
            self._y_places = plant_places(physics.outputs, outputs, "--outputs")
            self._u_places = plant_places(physics.inputs, inputs, "--inputs")
            self._in_order = [self._y_places, self._u_places] == [[*range(len(outputs))], [*range(len(inputs))]]

    def recall_physics(self, model: Model) -> None:
        """The plant's estimators keep no samples, and need few: they see the last that the model was fitted to."""
        if self.physics and (samples := fitted_samples(model)):
            for row in range(max(len(samples) - _PHYSICS_ROWS, 0), len(samples)):
                if not samples.ages[row]:
                    self.physics.gap()
                self.physics.observe(samples.y[row, self._y_places], samples.u[row, self._u_places])
            self.physics.gap()
            self.parameters = self.physics.parameters

    def observe(self, gap: bool, y: Sequence[float], u: Sequence[float]) -> None:
        if not (all_finite(y) and all_finite(u)):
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
            if (self.samples - 1) % self._earlier_every == 0:
                self._remember_parameters()
            if not self._in_order:
                y, u = [y[i] for i in self._y_places], [u[i] for i in self._u_places]
            self.physics.observe(y, u)
            self.parameters = self.physics.parameters
            self._lap(DISCERN)

    def model(self, dt: float, refine: bool = True) -> Model:
        return self.with_parameters(self.identifier.model(refine=refine).replace(dt=dt, units=self._units))

    def model_before(self, samples: int, dt: float) -> Model:
        """Of the run's first so many samples, and those that it began with."""
        discerned = self._earlier[: 1 + samples // self._earlier_every][-1] if self._earlier else {}
        return self.identifier.before(self._recalled + samples).model().replace(dt=dt, units=self._units, **discerned)

    def with_parameters(self, model: Model) -> Model:
        return model.replace(**self.discerned()) if self.physics else model

    def discerned(self) -> dict[str, Any]:
        """As `Model.replace` takes it."""
        return {"parameters": dict(self.parameters), "discerned": self.physics.estimates()} if self.physics else {}

    def _remember_parameters(self) -> None:
        if len(self._earlier) == _MOST_EARLIER:
            self._earlier, self._earlier_every = self._earlier[::2], 2 * self._earlier_every
        self._earlier.append(self.discerned())
