"""Learning a run's model again from its recording, and checking that it is the same."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from rtsid.files import StrPath
from rtsid.logs.recording import read_recording
from rtsid.model.model import Model


class Replay(NamedTuple):
    model: Model
    identical: bool | None
    """Whether it is the run's model, bit for bit. None if the recording is not whole."""
    notes: list[str]


def model_marks(model: Model) -> dict[str, Any]:
    """What a recording's ending keeps of the model. The plant is the user's code, which a recording must not run."""
    return {"model_sha256": _digest(model), "parameters": dict(model.parameters), "discerned": model.discerned}


def replay(path: StrPath, progress: Callable[[str, float], None]) -> Replay:
    from rtsid.logs.fitting import learn
    from rtsid.logs.samples import log_of, samples_of

    recording = read_recording(path, brief=True, progress=lambda share: progress("Reading", share))
    model = learn([samples_of(log_of(recording, str(path)), [], [])], progress=progress, as_run=True).model
    if recording.notes or recording.ending is None:
        return Replay(model, None, recording.notes)
    return Replay(model, _digest(model) == recording.ending.get("model_sha256"), [])


def _digest(model: Model) -> str:
    return hashlib.sha256(model.to_bytes()).hexdigest()
