"""The request for a design: small, and picklable without SciPy in the loop's process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rtsid.control.law import Design
from rtsid.rig import Rig

if TYPE_CHECKING:
    from rtsid.identify.model import Model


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

    def __call__(self, model: Model) -> Design | str:
        """A design, or the reason why there is none."""
        from rtsid.control.design import design_from

        return design_from(model.from_bytes(self.saved) if self.saved else model, self)
