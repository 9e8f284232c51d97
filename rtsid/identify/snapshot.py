"""From stored samples and the running members to a Model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtsid.identify import evidence, trust
from rtsid.identify.arx import linear_replicas
from rtsid.identify.blend import Candidate, best, blend
from rtsid.identify.member import UNFENCED, Floats, Member, Scaling, Shape, count_weights, exact_readings, no_limits
from rtsid.identify.model import Model
from rtsid.identify.refine import Fit
from rtsid.identify.relevance import suspected_change, without_rests
from rtsid.identify.response import Response
from rtsid.identify.samples import Samples
from rtsid.identify.search import Search
from rtsid.identify.trial import FOLDS

_FEWEST_TO_FIT = 12
_NEW_GROUND = 1.15  # what trees lose off the beaten track, beside a member with a few smooth units
_STILL_ONE_RIG = 1.5  # how much worse a model of all the samples may be on the newest than a model of those alone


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


def snapshot(
    subject: Subject, stored: Samples, outdated: int, running: Sequence[Running], lags: int | None, refine: bool
) -> Model:
    """`outdated` counts the stored samples from before the last change that was seen on the tick."""
    samples = stored.since(outdated)
    doubts = list(trust.doubt_amount(samples.usable, subject.changes > 0))
    if samples.usable < _FEWEST_TO_FIT:
        return _ignorant(subject, samples, trust.Trust.of(doubts))
    samples, notes, guide = without_rests(samples), [], running[-1].member
    if refine and (split := suspected_change(samples)):
        search = _newest_or_all(samples.since(split), samples, lags, guide)
        if search.samples is not samples:
            subject = subject._replace(changes=subject.changes + 1)
            doubts += trust.doubt_amount(search.samples.usable, changed=True)
    elif refine and outdated > len(samples) / 2 and not doubts:
        search = _newest_or_all(samples, without_rests(stored), lags, guide)
    else:
        search = Search(samples, lags, guide, effort=float(refine))
    if stored.glitches:
        notes.append(f"{stored.glitches} lone wild readings were replaced by the mean of their neighbours.")
    if search.trial.feedback:
        notes.append("A controller made the inputs from the outputs. The fit allows for that.")
    return _assemble(subject, search, _judge_running(running, search), doubts, notes)


def _newest_or_all(newest: Samples, everything: Samples, lags: int | None, guide: Member) -> Search:
    """A curved rig on new ground looks like a changed one. But then one model can fit both the old and the new."""
    alone = Search(newest, lags, guide, effort=0.6)
    pooled = Search(everything, lags, guide, effort=0.6)
    leader = best(pooled.candidates)
    optimism = leader.score / pooled.trial.score(pooled.trial.errors(leader.fit.member))
    score = optimism * alone.trial.score(alone.trial.errors(leader.fit.member))
    return pooled if (score < _STILL_ONE_RIG * best(alone.candidates).score).all() else alone


def _judge_running(running: Sequence[Running], search: Search) -> list[Candidate]:
    """They have seen every stored sample, so a score on those is raised to what their running errors imply.

    The first is linear, and can have learned little by heart, so it sets the rate of exchange.
    """
    trial = search.trial
    errors = [trial.errors(each.member) for each in running]
    scores, rows = [trial.score(each) for each in errors], len(trial.samples)
    exchange = scores[0] / (running[0].error + 1e-300)
    youth = (1 + 10 * running[0].member.columns.taps.stop / rows) * (1 + 1000 / rows)
    judged = []
    for each, error, score in zip(running, errors, scores, strict=True):
        rough = 1 if each.member.forest is None or search.wide else _NEW_GROUND
        raised = error * youth * rough * np.maximum(exchange * each.error / score, 1)
        judged.append(Candidate.of(Fit.untried(each.member), raised, trial))
    return judged


def _assemble(
    subject: Subject, search: Search, running: list[Candidate], doubts: list[tuple[str, str]], notes: list[str]
) -> Model:
    samples, trial = search.samples, search.trial
    chosen, shares = blend(search.candidates + running, search.reference, trial)
    lead, members = chosen[0].fit, tuple(candidate.fit.member for candidate in chosen)
    replicas = lead.replicas if np.ptp(lead.replicas, axis=0).any() else linear_replicas(lead.member, trial)
    errors = np.sum([share * candidate.errors for candidate, share in zip(chosen, shares, strict=True)], axis=0)
    trivial = evidence.trivial_errors(trial)
    found = evidence.gather(trial, lead.member, replicas, search.noise, (errors, search.reference.errors, trivial))
    doubts = (
        doubts
        or list(trust.doubt_excitation(samples, subject.inputs))
        or list(trust.doubt_fit(subject.outputs, np.sqrt(trial.powers(errors) / trial.powers(trivial))))
    )
    y, u = np.split(found.ranges[1], [len(subject.outputs)])
    responses = [Response(each, replicas[: FOLDS * (each is lead.member)], y, u, 1) for each in members]
    if subject.inputs and not doubts:
        doubts = list(trust.doubt_gains(responses, shares, samples, subject.inputs))
    unstable = np.array([response.growth() > 1 + 1e-6 for response in responses])
    fences = np.array([_fence(*pair, samples) for pair in zip(members, unstable & ~unstable[0], strict=True)])
    reference, verdict = search.reference.fit.member, trust.Trust.of(doubts)
    return Model(*subject, members, shares, fences, reference, found, verdict, tuple(notes))


def _fence(member: Member, unstable_alone: bool, samples: Samples) -> Floats:
    """Well beyond what was seen, a curved member knows nothing and may run away. An integrator may go anywhere."""
    fence = no_limits(samples.y.shape[1], UNFENCED)
    if member.shape.hidden or member.forest is not None or unstable_alone:
        low, high = samples.y.min(axis=0), samples.y.max(axis=0)
        bound = ~member.integrates
        bound[list(samples.angles)] = False
        margin = high - low
        fence[:, bound] = np.array([low - margin, high + margin])[:, bound]
    return fence


def _ignorant(subject: Subject, samples: Samples, verdict: trust.Trust) -> Model:
    """The model that repeats the last value."""
    ny, nu = len(subject.outputs), len(subject.inputs)
    shape, scaling = Shape(1, 1, (0,) * nu), Scaling.identity(ny, nu, samples.angles)
    weights = np.zeros(count_weights(shape, scaling))
    member = Member("constant", shape, scaling, weights, exact_readings(ny), no_limits(ny, 1e60))
    last = np.hstack([samples.y[-1], samples.u[-1]]) if len(samples) else np.zeros(ny + nu)
    nothing = evidence.Evidence(
        0, 1, np.zeros((3, ny, 3)), np.tile(last, (3, 1)), np.zeros(ny), Fit.untried(member).replicas
    )
    return Model(*subject, (member,), np.ones((1, ny)), no_limits(ny, UNFENCED)[None], member, nothing, verdict)
