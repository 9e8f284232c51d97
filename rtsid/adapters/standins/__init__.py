"""What plays a rig that is not there: a plant's equations, or the twin of a learned model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rtsid.adapters.standins.base import StandIn
from rtsid.adapters.standins.equations import PlantStandIn
from rtsid.files import StrPath
from rtsid.plants import BUILT_IN, Plant, find

if TYPE_CHECKING:
    from rtsid.model.model import Model

    Subject = Plant | Model | StrPath

__all__ = ["StandIn", "find_subject", "stand_in"]


def find_subject(reference: Subject) -> Plant | Model:
    """Text is a built-in plant's name, `file.py:name`, or a saved model's path."""
    if isinstance(reference, str) and (reference in BUILT_IN or ".py:" in reference or not _is_path(reference)):
        return find(reference)
    if isinstance(reference, str | Path):
        from rtsid.model.model import load

        return load(reference)
    return reference  # type: ignore[return-value]


def stand_in(subject: Subject, **options: Any) -> StandIn:
    """The options are those of `StandIn`."""
    found = find_subject(subject)
    if isinstance(found, Plant):
        return PlantStandIn(found, **options)
    from rtsid.adapters.standins.twin import Twin

    return Twin(found, **options)


def _is_path(text: str) -> bool:
    return Path(text).is_file() or "/" in text or Path(text).suffix not in ("", ".py")
