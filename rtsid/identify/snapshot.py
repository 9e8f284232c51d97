"""From stored samples and the running members to a Model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtsid.identify import trust
from rtsid.identify.blend import Candidate, blend
from rtsid.identify.member import Floats, Member, Scaling, Shape, count_weights, exact_readings, no_limits
from rtsid.identify.model import SPAN, UNFENCED, Evidence, Model
from rtsid.identify.refine import Fit
from rtsid.identify.response import STUDENT, Response
from rtsid.identify.samples import Samples
from rtsid.identify.search import Search
from rtsid.identify.trial import FOLDS, Trial

_FEWEST_TO_FIT = 12


class Subject(NamedTuple):
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float
    samples: int
    changes: int


class Running(NamedTuple):
    """A member that learned on the tick, and each output's RMS error in its recent free runs."""

    member: Member
    error: Floats


def snapshot(subject: Subject, samples: Samples, running: Sequence[Running], lags: int | None, refine: bool) -> Model:
    usable = len(samples) - len(samples.starts)
    doubts = list(trust.doubt_amount(usable, subject.changes > 0))
    if usable < _FEWEST_TO_FIT:
        return _ignorant(subject, samples, trust.Trust.of(doubts))
    search = Search(samples, lags, thorough=refine)
    if refine:
        search.deepen()
    chosen, shares = blend(search.candidates + _judge_running(running, search.trial), search.trial)
    lead, trial = chosen[0].fit, search.trial
    errors = np.sum([share * candidate.errors for candidate, share in zip(chosen, shares, strict=True)], axis=0)
    trivial = _trivial_errors(trial) / samples.deviation
    y, u = _operating_point(lead.member, samples)
    if not doubts:
        doubts += trust.doubt_excitation(samples, subject.inputs)
    if not doubts:
        doubts += trust.doubt_fit(subject.outputs, _over_trivial(errors, trivial, trial))
    if not doubts and subject.inputs:
        doubts += trust.doubt_gains(Response(lead.member, lead.replicas, y, u, SPAN), samples, subject.inputs)
    signals = np.hstack([samples.centre + samples.offsets, samples.u])
    evidence = Evidence(
        len(samples),
        trial.horizon,
        np.array([_rms_interval(each, trial) for each in (errors, search.reference.errors, trivial)]),
        np.array([signals.min(axis=0), np.concatenate([y, u]), signals.max(axis=0)]),
        search.noise,
        lead.replicas,
    )
    members = tuple(candidate.fit.member for candidate in chosen)
    return Model(
        *subject[:4],
        members,
        shares,
        np.array([_fence(member, samples) for member in members]),
        search.reference.fit.member,
        evidence,
        trust.Trust.of(doubts),
        subject.changes,
    )


def _ignorant(subject: Subject, samples: Samples, verdict: trust.Trust) -> Model:
    """The model that repeats the last value."""
    ny, nu = len(subject.outputs), len(subject.inputs)
    shape, scaling = Shape(1, 1, (0,) * nu), Scaling.identity(ny, nu, samples.angles)
    weights = np.zeros(count_weights(shape, scaling))
    member = Member("constant", shape, scaling, weights, exact_readings(ny), no_limits(ny, 1e60))
    last = np.hstack([samples.y[-1], samples.u[-1]]) if len(samples) else np.zeros(ny + nu)
    evidence = Evidence(0, 1, np.zeros((3, ny, 3)), np.tile(last, (3, 1)), np.zeros(ny), np.tile(weights, (FOLDS, 1)))
    return Model(
        *subject[:4],
        (member,),
        np.ones((1, ny)),
        no_limits(ny, UNFENCED)[None],
        member,
        evidence,
        verdict,
        subject.changes,
    )


def _judge_running(running: Sequence[Running], trial: Trial) -> list[Candidate]:
    """They have seen every stored sample, so a score on those is raised to what their running errors imply.

    The first is linear, and cannot have learned the samples by heart, so it sets the rate of exchange.
    """
    errors = [trial.errors(each.member) for each in running]
    scores = [trial.score(each) for each in errors]
    weights = running[0].member.columns.taps.stop
    exchange = scores[0] * (1 + 10 * weights / len(trial.samples)) / (running[0].error + 1e-300)
    honest = [
        np.maximum(score, exchange * each.error) * (1 + 1000 / len(trial.samples))
        for score, each in zip(scores, running, strict=True)
    ]
    return [
        Candidate.of(Fit.untried(each.member), error * (fair / score), trial)
        for each, error, score, fair in zip(running, errors, scores, honest, strict=True)
    ]


def _fence(member: Member, samples: Samples) -> Floats:
    """Well beyond what was seen, a curved member knows nothing and may run away. An integrator may go anywhere."""
    ny = samples.y.shape[1]
    fence = no_limits(ny, UNFENCED)
    if member.shape.hidden or member.forest is not None:
        low, high = samples.y.min(axis=0), samples.y.max(axis=0)
        bound = member.parts.linear[:, 1 : 1 + ny].any(axis=0) | (member.forest is not None)
        bound[list(samples.angles)] = False
        margin = 0.5 * (high - low) + samples.deviation
        fence[:, bound] = np.array([low - margin, high + margin])[:, bound]
    return fence


def _trivial_errors(trial: Trial) -> Floats:
    samples = trial.samples
    held, mean = trial.measured - samples.y[trial.rows - trial.ahead], samples.offsets[trial.rows]
    return np.where(np.sum(held**2, axis=0) < np.sum(mean**2, axis=0), held, mean)


def _over_trivial(errors: Floats, trivial: Floats, trial: Trial) -> Floats:
    """At the horizon where the model gains most, since no free run of an unstable rig lasts."""
    ratios = trial.powers(errors) / trial.powers(trivial)
    return np.sqrt(ratios[1:].min(axis=0))


def _rms_interval(errors: Floats, trial: Trial) -> Floats:
    """Over whole free runs of the longest kind, in which each band lasts in proportion to its reach."""
    weights = (np.array([1, 3, 12, 48]) / np.maximum(trial.band_sizes, 1))[trial.band]
    squares = (errors * trial.samples.deviation) ** 2
    folds = [np.average(squares[rows], axis=0, weights=weights[rows]) for rows in trial.folds if rows.stop > rows.start]
    power = np.average(squares, axis=0, weights=weights)
    factor = np.exp(np.minimum(STUDENT * np.std(folds, axis=0) / np.sqrt(FOLDS - 1) / (power + 1e-300), 10))
    return np.sqrt(np.column_stack([power, power / factor, power * factor]))


def _operating_point(member: Member, samples: Samples) -> tuple[Floats, Floats]:
    return samples.centre, samples.u.mean(axis=0)
