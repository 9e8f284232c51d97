"""The request for a design: small, and picklable without SciPy in the loop's process."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rtsid.control.law import Design, Matrix
from rtsid.identify.identifier import Identifier
from rtsid.identify.model import Model
from rtsid.rig import Rig


@dataclass(frozen=True)
class Brief:
    rig: Rig
    dt: float
    """Between the controller's steps."""
    targets: dict[int, float]
    levels: list[float]
    noise: list[float]
    """The least noise to design for, in each output."""
    around: list[tuple[float, float]] | None = None
    """For each driven input, the centre and the size of the steps that were learned from."""
    lateness: float = 1.0
    """How much delay beyond the model's the design must bear, in samples."""
    saved: bytes | None = None
    """A model to use in place of the run's own."""
    excitation: bytes = b""
    """Rows of outputs and commands, from the start of this spell of learning."""
    missed_change: bool = False
    """The run's identifier did not see the change before that, and may have mixed the old rig with the new."""

    def __call__(self, model: Model) -> Design | str:
        """A design, or the reason why there is none."""
        from rtsid.control.design import design_from

        if self.saved:
            model = model.from_bytes(self.saved)
        elif self.missed_change:
            names = [[signal.name for signal in signals] for signals in (self.rig.outputs, self.rig.driven)]
            identifier = Identifier(names[0], names[1], self.dt)
            identifier.observe_many(*self.excited())
            model = identifier.model()
        return design_from(model, self)

    def excited(self) -> tuple[Matrix, Matrix]:
        outputs = len(self.rig.outputs)
        rows = np.frombuffer(self.excitation).reshape(-1, outputs + len(self.rig.driven))
        return rows[:, :outputs], rows[:, outputs:]
