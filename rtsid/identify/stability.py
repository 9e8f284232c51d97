"""Tests of a candidate's stability, which the windows of a cross-validation are too short or too tame to show."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.budget import cost
from rtsid.identify.cross_validation import DIVERGED, CrossValidation
from rtsid.identify.samples import Samples
from rtsid.identify.selection import Candidate
from rtsid.model.latent import LatentModel
from rtsid.model.member import LearnedDynamics

# One free run through the samples shows a mode that grows slowly.
UNBROKEN_SHARE = 0.25  # of a rank
FOR_DIVERGING = 0.5  # the penalty in closed loop instead, if another candidate does not diverge
_UNBROKEN_ROWS = 8000
_LASTS = 0.9  # in deviations: a run with a smaller error has kept track
_ASTRAY = 10.0  # and one with a larger has diverged

# Jolts and cold starts show where hidden units leave a latent model unstable.
FOR_STRAYING = 1.0  # the penalty for each deviation by which a jolt leaves a run astray
_JOLTS = 10
_JOLT_SIZE = 2.0  # times the inputs' usual size
_NUDGE = 0.01  # of a jolt: what is left of this shows what a slow or ringing rig would rightly remember
COLD_SHARE = 0.25  # in a rank, of what cold starts lose
_COLD_STARTS = 100
_USUALLY_COLD = 2.0  # times the windows' error: a cold start may lose this much for nothing


class StabilityTests:
    """Unbroken runs, jolts and cold starts on these samples, and what they do to a rank."""

    def __init__(self, samples: Samples, closed_loop: bool) -> None:
        self._samples, self._closed_loop, self._worst = samples, closed_loop, 1.0
        self._unbroken = CrossValidation.unbroken(samples, _UNBROKEN_ROWS)
        self._cold = CrossValidation.cold_starts(samples, _COLD_STARTS)

    def errors(self, member: LearnedDynamics) -> Floats:
        """Each output's RMS error in the unbroken runs, in deviations."""
        return _rms(self._unbroken, member)

    def work(self, member: LearnedDynamics) -> float:
        """The work of `errors` and `ranked`. The jolts take about as many steps as the unbroken runs."""
        unbroken = cost(member, self._unbroken)
        return unbroken + bool(member.shape.hidden) * (unbroken + cost(member, self._cold))

    def calibrate(self, errors: Iterable[Floats]) -> None:
        """Sets the cap on those errors, from the `errors` of all the candidates.

        Behind an integrator even a true model strays, so if none keeps track, all that stray count alike.
        """
        self._worst = DIVERGED if any(each.max() < _LASTS for each in errors) else 1.0

    def ranked(self, candidate: Candidate, errors: Floats, validation: CrossValidation) -> Candidate:
        """The candidate with its rank raised by the tests. Their rows were not held out, so they never lower it."""
        member, rank = candidate.member, candidate.rank
        errors, usual = np.minimum(errors, self._worst), validation.band_errors(candidate.errors).max(axis=0)
        if self._closed_loop:  # a wrong model could read the controller back, and the rig may really be unstable
            rank *= 1 + FOR_DIVERGING * (errors.max() > _ASTRAY)
        else:
            rank *= np.exp(UNBROKEN_SHARE * np.log(np.maximum(errors, usual) / candidate.score).mean())
        if isinstance(member, LatentModel) and member.shape.hidden:
            lost = np.clip(_rms(self._cold, member) / (_USUALLY_COLD * usual), 1, DIVERGED)
            rank *= np.exp(COLD_SHARE * np.log(lost).mean()) * (1 + FOR_STRAYING * self._strays(member))
        return replace(candidate, rank=float(rank))

    def _strays(self, member: LearnedDynamics) -> float:
        """How far from its usual run a member stays, in deviations, after a jolt by larger and shuffled inputs."""
        samples, system = self._samples, member.state_space
        length, centre = samples.affordable(samples.horizon), samples.scaling.u_centre
        places = np.random.default_rng(0).integers(len(samples), size=(2, _JOLTS, 1, len(centre)))
        places[0] = places[0, ..., :1]
        ahead = np.arange(3 * length)[:, None]
        usual, shuffled = samples.u[(places + ahead) % len(samples), np.arange(len(centre))]
        jolt = (centre + _JOLT_SIZE * (shuffled - centre) - usual) * (ahead < length)
        start = system.filter(samples.centre[None], centre[None])[0]
        ends = system.simulate(start, np.array([usual, usual + jolt, usual + _NUDGE * jolt]))[:, :, -1]
        jolted, nudged = np.sqrt(np.mean(((ends[1:] - ends[0]) / samples.deviation) ** 2, axis=(1, 2)))
        return float(np.nan_to_num(max(jolted - nudged / _NUDGE, 0), nan=DIVERGED))


def _rms(runs: CrossValidation, member: LearnedDynamics) -> Floats:
    """Each output's RMS error in these runs. It is infinite where they blow up."""
    return np.nan_to_num(np.sqrt(runs.mean_squares(runs.errors(member))[-1]), nan=np.inf)
