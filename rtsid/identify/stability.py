"""What the windows of a cross-validation are too short or too tame to show, and what that does to a rank."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rtsid.identify.budget import cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.samples import Samples
from rtsid.identify.selection import Candidate
from rtsid.model.latent import LatentModel
from rtsid.model.member import Floats, LearnedDynamics

UNBROKEN = 0.25  # the share of unbroken runs in a rank
FOR_DIVERGING = 0.5  # on inputs that a controller made, if another candidate does not
FOR_STRAYING = 1.0  # for each deviation by which a jolt leaves a run astray
COLD = 0.25  # the share in a rank of what cold starts lose
_UNBROKEN_ROWS, _COLD_STARTS = 8000, 100
_LASTS, _ASTRAY, _DIVERGED = 0.9, 10.0, 1e6  # errors, in deviations
_USUALLY_COLD = 2.0  # times the windows' error
_JOLTS, _JOLT = 10, 2.0  # how many, and times the inputs' usual size
_NUDGE = 0.01  # of a jolt: what is left of this shows what a slow or ringing rig would rightly remember


class StabilityTests:
    """Unbroken runs show a slowly growing mode. Jolts and cold starts show where units leave a model unstable."""

    def __init__(self, samples: Samples, closed_loop: bool) -> None:
        self._samples, self._closed_loop, self._worst = samples, closed_loop, 1.0
        self._unbroken = CrossValidation.unbroken(samples, _UNBROKEN_ROWS)
        self._cold = CrossValidation.cold_starts(samples, _COLD_STARTS)

    def errors(self, member: LearnedDynamics) -> Floats:
        """Of the unbroken runs."""
        return _rms(self._unbroken, member)

    def work(self, member: LearnedDynamics) -> float:
        """Of `errors` and `ranked`. The jolts take about as many steps as the unbroken runs."""
        unbroken = cost(member, self._unbroken)
        return unbroken + bool(member.shape.hidden) * (unbroken + cost(member, self._cold))

    def calibrate(self, errors: Iterable[Floats]) -> None:
        """Behind an integrator even a true model strays, and all that do count alike. Not so if some model lasts."""
        self._worst = _DIVERGED if any(each.max() < _LASTS for each in errors) else 1.0

    def ranked(self, candidate: Candidate, errors: Floats, validation: CrossValidation) -> Candidate:
        """With these errors as one more band of its score. They were not held out, so they only count against it."""
        member, rank = candidate.member, candidate.rank
        errors, usual = np.minimum(errors, self._worst), validation.band_errors(candidate.errors).max(axis=0)
        if self._closed_loop:  # a wrong model could read the controller back, and the rig may really be unstable
            rank *= 1 + FOR_DIVERGING * (errors.max() > _ASTRAY)
        else:
            rank *= np.exp(UNBROKEN * np.log(np.maximum(errors, usual) / candidate.score).mean())
        if isinstance(member, LatentModel) and member.shape.hidden:
            lost = np.clip(_rms(self._cold, member) / (_USUALLY_COLD * usual), 1, _DIVERGED)
            rank *= np.exp(COLD * np.log(lost).mean()) * (1 + FOR_STRAYING * self._strays(member))
        return replace(candidate, rank=float(rank))

    def _strays(self, member: LearnedDynamics) -> float:
        """How far from its usual run it stays, in deviations, after a jolt by inputs that are larger and shuffled."""
        samples, system = self._samples, member.state_space
        length, centre = samples.affordable(samples.horizon), samples.scaling.u_centre
        places = np.random.default_rng(0).integers(len(samples), size=(2, _JOLTS, 1, len(centre)))
        places[0] = places[0, ..., :1]
        ahead = np.arange(3 * length)[:, None]
        usual, shuffled = samples.u[(places + ahead) % len(samples), np.arange(len(centre))]
        jolt = (centre + _JOLT * (shuffled - centre) - usual) * (ahead < length)
        start = system.filter(samples.centre[None], centre[None])[0]
        ends = system.simulate(start, np.array([usual, usual + jolt, usual + _NUDGE * jolt]))[:, :, -1]
        jolted, nudged = np.sqrt(np.mean(((ends[1:] - ends[0]) / samples.deviation) ** 2, axis=(1, 2)))
        return float(np.nan_to_num(max(jolted - nudged / _NUDGE, 0), nan=_DIVERGED))


def _rms(runs: CrossValidation, member: LearnedDynamics) -> Floats:
    return np.nan_to_num(np.sqrt(runs.mean_squares(runs.errors(member))[-1]), nan=np.inf)
