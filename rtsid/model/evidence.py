"""What a model keeps of the samples that it was fitted to, and its verdict on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from rtsid.arrays import Floats, Rows

FOLDS = 6  # of the cross-validation, and so of the jackknife
BANDS = 4  # into which predictions are sorted by how far ahead they are


class TrustCode(StrEnum):
    """Why a model is not trusted. docs/models.md says when each is given. The values are stored, and are public."""

    FEW_SAMPLES = auto()
    CHANGED = auto()
    INPUT_STILL = auto()
    ONE_STEP = auto()
    NO_DITHER = auto()
    POOR_FIT = auto()
    GAIN_UNCERTAIN = auto()
    MISFIT = auto()
    NO_RESPONSE = auto()
    WRAPS = auto()
    NOT_FREE = auto()


Doubt = tuple[TrustCode, str]
"""A reason to withhold trust: its code, and a sentence for people."""


def band_ends(horizon: int) -> Rows:
    """How many samples ahead each band ends: one step, a sixteenth, a quarter and the whole of the horizon."""
    return np.array([1, max(horizon // 16, 2), max(horizon // 4, 3), max(horizon, 4)])


@dataclass(frozen=True, eq=False)
class Evidence:
    """A model's errors and their intervals, in the signals' own units."""

    fitted: int
    """How many stored samples the model was fitted to."""
    horizon: int
    """The length of the free runs, in samples."""
    errors: Floats
    """(3, outputs, 3): the RMS errors of the model, the linear one and the trivial guess, as (value, low, high)."""
    margins: Floats
    """(2, BANDS, outputs): the size that 95% of the held-out errors of the model and the linear one stayed within."""
    ranges: Floats
    """(3, outputs + inputs): the least, the operating and the greatest value."""
    noise: Floats
    """Each output's RMS error one sample ahead."""
    jackknife_weights: Floats
    """(FOLDS, weights): the member's weights as they would be without each fold of the samples."""
    held_out: bool = True
    """False for a process model, whose errors are on the samples fitted and whose jackknife mimics its likelihood."""
    resolution: tuple[float, ...] = ()
    """The step between each output's readings, or 0 if they lie on no grid. Empty if it is not known."""

    @property
    def judged_on(self) -> str:
        return "samples left out of the fit" if self.held_out else "the samples fitted"


@dataclass(frozen=True)
class Trust:
    """Whether a model can be believed. It is true if there is no reason against that."""

    codes: tuple[str, ...] = ()
    """For a program: values of `TrustCode`, as plain strings."""
    reasons: tuple[str, ...] = ()
    """For people, one for each code."""

    @property
    def ok(self) -> bool:
        return not self.codes

    @property
    def fit_to_control(self) -> bool:
        """Whether a controller may use the model. It needs no settled gain, and its designer checks the rest."""
        return set(self.codes) <= {TrustCode.GAIN_UNCERTAIN}

    def __bool__(self) -> bool:
        return self.ok

    @classmethod
    def of(cls, doubts: Sequence[Doubt]) -> Trust:
        return cls(tuple(str(code) for code, _ in doubts), tuple(reason for _, reason in doubts))
