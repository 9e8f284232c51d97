"""What a model keeps of the samples that it was fitted to, and its verdict on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtsid.model.member import Floats, Rows

FOLDS = 6
BANDS = 4


def band_ends(horizon: int) -> Rows:
    """How many samples ahead each band of a free run ends."""
    return np.array([1, max(horizon // 16, 2), max(horizon // 4, 3), max(horizon, 4)])


@dataclass(frozen=True, eq=False)
class Evidence:
    fitted: int
    """How many stored samples the model was fitted to."""
    horizon: int
    """The length of the free runs, in samples."""
    errors: Floats
    """(model, linear, trivial) by output by (value, low, high)."""
    margins: Floats
    """(model, linear) by band by output: the size that 95% of the held-out errors stayed within."""
    ranges: Floats
    """Rows of the least, the operating and the greatest value, of the outputs and then the inputs."""
    noise: Floats
    """Each output's RMS error one sample ahead."""
    jackknife_weights: Floats
    """The weights as they would be without each fold of the samples."""
    held_out: bool = True
    """False for a process model. Its errors are on the samples fitted, and its replicas come from its likelihood."""
    resolution: tuple[float, ...] = ()
    """The step between each output's readings, or 0 if they lie on no grid. Empty if it is not known."""

    @property
    def judged_on(self) -> str:
        return "samples left out of the fit" if self.held_out else "the samples fitted"


@dataclass(frozen=True)
class Trust:
    codes: tuple[str, ...] = ()
    """For a program. docs/models.md lists them."""
    reasons: tuple[str, ...] = ()
    """For people, one for each code."""

    @property
    def ok(self) -> bool:
        return not self.codes

    @property
    def fit_to_control(self) -> bool:
        """A planner does not need the settled gain. Its designer checks what it needs instead."""
        return set(self.codes) <= {"gain_uncertain"}

    def __bool__(self) -> bool:
        return self.ok

    @classmethod
    def of(cls, doubts: Sequence[tuple[str, str]]) -> Trust:
        return cls(tuple(code for code, _ in doubts), tuple(reason for _, reason in doubts))
