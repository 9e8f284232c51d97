"""Whether a new model may take the place of a saved one."""

from __future__ import annotations

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.relevance import without_rests
from rtsid.identify.samples import Samples
from rtsid.model.member import wrap
from rtsid.model.model import Model

_WARM_UP = 30  # rows before each free run
_WINDOWS = 60
_AS_GOOD = 1.25  # times the error of the model that was fitted to the samples
_FAR_FEWER_SAMPLES = 0.5  # over those of the saved model
_SAME_DT = 0.02  # a measured rate is never exact
_LEAST_ERROR = 1e-6  # in deviations


def knows_less(new: Model, old: Model) -> str | None:
    """Why the new model knows less, or None. An old model of another rig, or of one that has changed, knows nothing."""
    if _signals(new) != _signals(old) or not old.evidence.fitted:
        return None
    if _standing(new) < _standing(old):
        return f"it is not trusted. {new.trust.reasons[0]}"
    if (
        _standing(new) > _standing(old)
        or not np.isclose(new.dt, old.dt, rtol=_SAME_DT)
        or not _predicts_as_well(old, new)
    ):
        return None
    if new.evidence.fitted < _FAR_FEWER_SAMPLES * old.evidence.fitted:
        return f"it rests on {new.evidence.fitted:,} samples of the same rig, against {old.evidence.fitted:,}."
    if old.experience and not _predicts_as_well(new, old):
        return "it predicts the earlier samples worse, and this run's no better."
    return None


def fitted_samples(model: Model) -> Samples | None:
    """Those of a model's stored samples that show the rig as it now is."""
    if not (model.experience and model.evidence.fitted):
        return None
    table = model.experience.table()
    stored = Samples.from_table(table, len(model.outputs), model.reference.scaling.angles)
    newest = stored.since(int(np.searchsorted(table[:, -2], model.experience.changed_at)))
    return without_rests(newest) if newest.usable else None


def _signals(model: Model) -> list[list[str]]:
    return [[name.casefold() for name in names] for names in (model.outputs, model.inputs)]


def _standing(model: Model) -> int:
    """2 for a trusted model, 1 for one that is only fit to control, and 0 for any other."""
    return model.trust.ok + model.trust.fit_to_control


def _predicts_as_well(model: Model, owner: Model) -> bool:
    """Whether `model` is about as good as `owner` in free runs over the owner's own samples."""
    if (samples := fitted_samples(owner)) is None:
        return True
    rows = min(_WARM_UP + owner.horizon, int(samples.lengths.max()))
    ends = np.flatnonzero(samples.ages >= rows - 1)
    # Where a rig is only held, any model is right. So the windows are spread by how far the outputs move in them.
    motion = np.cumsum(np.square((samples.y[ends] - samples.y[ends - rows // 2]) / samples.deviation).sum(axis=1))
    chosen = np.searchsorted(motion, np.linspace(0, motion[-1], _WINDOWS + 2)[1:-1])
    windows = ends[chosen, None] + np.arange(1 - rows, 1)
    with np.errstate(all="ignore"):
        return bool((_errors(model, samples, windows) <= _AS_GOOD * _errors(owner, samples, windows)).all())


def _errors(model: Model, samples: Samples, windows: np.ndarray) -> Floats:
    """For each output, the mean size of the errors: a few runs of an unstable rig would swamp their squares."""
    y, known = samples.y[windows], min(_WARM_UP, 1 + windows.shape[1] // 3)
    missed = wrap((model.simulate(samples.u[windows], y[:, :known]) - y).reshape(-1, y.shape[2]), samples.angles)
    return np.abs(missed).mean(axis=0) + _LEAST_ERROR * samples.deviation
