"""What a run takes over from a saved model."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import msgspec

from rtsid.files import StrPath, same_file
from rtsid.logs.recording import Header
from rtsid.model.model import Model, load
from rtsid.rig import SAME_RATE


def model_to_resume(path: StrPath, save: StrPath | None) -> Model | None:
    """A file that the run itself saves need not exist yet, so one command serves the first start and all others."""
    return None if same_file(path, save) and not Path(path).exists() else load(path)


def resumed(header: Header, model: Model, say: Callable[[str], None]) -> Header:
    """The header then holds all that the estimators start from, so the recording still gives the run's model."""
    rig, experience = header.rig, model.experience
    rig.require_signals("model", model.outputs, model.inputs)
    angles = [signal.name for signal, name in zip(rig.outputs, model.outputs, strict=True) if name in model.angles]
    header = msgspec.structs.replace(header, angles=header.angles or tuple(angles))
    if experience is None:
        say("the model holds no samples, so learning starts afresh.")
        return header
    if not any(math.isclose(dt, rig.dt, rel_tol=SAME_RATE) for dt in (model.dt, experience.dt)):
        say(f"the model's samples are at {1 / model.dt:.3g} Hz and this run's are not, so learning starts afresh.")
        return header
    say(f"going on from a model of {model.samples:,} samples.")
    return msgspec.structs.replace(header, experience=experience, lags=header.lags or experience.lags)
