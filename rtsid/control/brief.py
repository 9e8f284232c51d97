"""The request for a design: small, and picklable without SciPy in the loop's process."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from rtsid.control.law import Design, Matrix, Regulator
from rtsid.identify.identifier import Identifier
from rtsid.model.evidence import Trust
from rtsid.model.model import Model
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
    resting: dict[int, int] = field(default_factory=dict)
    """The inputs that were not excited, as their loops are at rest, and the output of each."""

    def __call__(self, model: Model) -> Design | str:
        """A design, or the reason why there is none."""
        from rtsid.control.design import design_from

        if self.resting:
            return self._without_resting(model)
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

    def _without_resting(self, model: Model) -> Design | str:
        """Designs for the other loops alone, so what the model lacks about these does not matter."""
        rig, resting = self.rig, self.resting
        inputs = [i for i in range(len(rig.driven)) if i not in resting]
        names = [f'"{signal.name}"' for i, j in resting.items() for signal in (rig.driven[i], rig.outputs[j])]
        doubts = zip(model.trust.codes, model.trust.reasons, strict=True)
        trust = Trust.of([(code, reason) for code, reason in doubts if not any(name in reason for name in names)])
        y, u = self.excited()
        part = replace(
            self,
            rig=Rig(rig.outputs, [rig.driven[i] for i in inputs], rig.rate_hz),
            targets={j: target for j, target in self.targets.items() if j not in resting.values()},
            around=self.around and [self.around[i] for i in inputs],
            excitation=np.hstack([y, u[:, inputs]]).tobytes(),
            resting={},
        )
        design = part(replace(model, trust=trust))
        if isinstance(design, str):
            return design
        # The matrices get zeros for the set-points and inputs that were left out.
        known = [True] * len(rig.outputs) + [j in part.targets for j in self.targets]
        used, states = [i in inputs for i in range(len(rig.driven))], [True] * len(design.steady)
        command = _spread(_spread(design.regulator.command, states + known).T, used).T
        bands = iter(design.deadbands)
        return replace(
            design,
            regulator=Regulator(command, _spread(design.regulator.update, states + known + used)),
            steady=_spread(design.steady, known + used),
            deadbands=[next(bands) if each else (0.0, 0.0) for each in used],
            tone=None,
            left_out=tuple(resting),
        )


def _spread(matrix: Matrix, columns: list[bool]) -> Matrix:
    wider = np.zeros((len(matrix), len(columns)))
    wider[:, columns] = matrix
    return wider
