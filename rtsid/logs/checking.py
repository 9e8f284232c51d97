"""Whether a saved model still fits new samples of its rig."""

from __future__ import annotations

from typing import NamedTuple

from rtsid.errors import InputError
from rtsid.logs.freerun import free_run
from rtsid.logs.samples import Samples
from rtsid.model.model import Model

_NEGLIGIBLE = 0.1  # of an output's usual change in one sample: a nearly exact model must not fail on a hair


class Verdict(NamedTuple):
    fits: bool
    error: float
    limit: float


def check(model: Model, samples: Samples, tolerance: float) -> dict[str, Verdict]:
    """Free runs as long as those behind the model's own error, against a multiple of that error."""
    if not model.evidence.fitted:
        raise InputError("the model has learned from too few samples to be checked against anything.")
    verdicts, scaling = {}, model.reference.scaling
    errors, steps = free_run(model, samples, model.horizon).rms, (scaling.y_scale * scaling.y_step).tolist()
    for name, error, step in zip(model.outputs, errors, steps, strict=True):
        limit = tolerance * max(model.errors[name].model.high, _NEGLIGIBLE * step)
        verdicts[name] = Verdict(error <= limit, error, limit)
    return verdicts
