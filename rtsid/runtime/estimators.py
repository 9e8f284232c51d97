"""The estimators of a run, fed one paired sample at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rtsid._loop import Feed
from rtsid.identify.identifier import Identifier
from rtsid.identify.replacement import fitted_samples
from rtsid.logs.names import plant_places
from rtsid.logs.recording import Header
from rtsid.runtime.timing import Timing

if TYPE_CHECKING:
    from rtsid.discern import Discernment
    from rtsid.model.model import Model

_PHYSICS_ROWS = 3000  # a minute at 50 Hz, after which the filters have long forgotten their start


class Estimators(Feed):
    def __init__(self, header: Header, timing: Timing, physics: Discernment | None = None) -> None:
        rig = header.rig
        outputs, inputs = ([signal.name for signal in signals] for signals in (rig.outputs, rig.inputs))
        identifier = Identifier(outputs, inputs, rig.dt, angles=list(header.angles), lags=header.lags)
        if header.experience:
            identifier.recall(header.experience)
        self._recalled = identifier.samples
        self._units = {signal.name: signal.unit for signal in rig.outputs + rig.inputs if signal.unit}
        self._places = in_order = list(range(len(outputs))), list(range(len(inputs)))
        if physics:
            y_places = plant_places(physics.outputs, outputs, "--outputs")
            self._places = y_places, plant_places(physics.inputs, inputs, "--inputs")
        super().__init__(identifier, physics, None if self._places == in_order else self._places, timing)

    def recall_physics(self, model: Model) -> None:
        """The plant's estimators keep no samples, and need few: they see the last that the model was fitted to."""
        if self.physics and (samples := fitted_samples(model)):
            for row in range(max(len(samples) - _PHYSICS_ROWS, 0), len(samples)):
                if not samples.ages[row]:
                    self.physics.gap()
                self.physics.observe(samples.y[row, self._places[0]], samples.u[row, self._places[1]])
            self.physics.gap()
            self.parameters = self.physics.parameters

    def model(self, dt: float, refine: bool = True) -> Model:
        return self.with_parameters(self.identifier.model(refine=refine).replace(dt=dt, units=self._units))

    def model_before(self, samples: int, dt: float) -> Model:
        """Of the run's first so many samples, and those that it began with."""
        discerned = self.discerned_before(samples)
        return self.identifier.before(self._recalled + samples).model().replace(dt=dt, units=self._units, **discerned)

    def with_parameters(self, model: Model) -> Model:
        return model.replace(**self.discerned()) if self.physics else model
