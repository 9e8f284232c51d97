"""From stored samples and the running members to a Model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtsid.identify import evidence, trust
from rtsid.identify.arx import linear_replicas
from rtsid.identify.feedback import CLOSED_LOOP_NOTE
from rtsid.identify.refine import Fit
from rtsid.identify.relevance import responses, suspected_change, without_rests
from rtsid.identify.samples import Samples
from rtsid.identify.search import Effort, Running, Search
from rtsid.identify.selection import best
from rtsid.lti import spectral_radius
from rtsid.model.evidence import BANDS, Evidence, Trust
from rtsid.model.linearize import linearize, state_at
from rtsid.model.member import Member, Scaling
from rtsid.model.model import Model
from rtsid.model.narx import NarxModel, Shape
from rtsid.model.response import Response

_FEWEST_TO_FIT = 12
_STILL_ONE_RIG = 1.5  # how much worse a model of all the samples may be on the newest than a model of those alone
_WORTH_A_NOTE = 0.99  # the share of samples in which an output was measured
# The jackknife misses the bias that a rough law leaves (benchmarks: "closed"), so there its spread is widened.
_IN_CLOSED_LOOP = 1.3
_ROOM = 2  # times an output's range
_SHARE_OF_TWO = 0.6  # of the usual effort, for each of two searches


class Subject(NamedTuple):
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float
    samples: int
    changes: int


def snapshot(
    subject: Subject, stored: Samples, outdated: int, running: Sequence[Running], lags: int | None, effort: Effort
) -> tuple[Model, int | None]:
    """`outdated` counts the stored samples from before the last change that was seen on the tick.

    If the fit finds a later one, the number of the first sample after it comes with the model.
    """
    samples = stored.since(outdated)
    doubts = list(trust.doubt_amount(samples.usable, subject.changes > 0))
    if samples.usable < _FEWEST_TO_FIT:
        return _ignorant(subject, samples, Trust.of(doubts)), None
    changed_at = None
    samples = everything = without_rests(samples)

    def start(samples: Samples, share: float = 1) -> Search:
        return Search(responses(samples) if effort.refine else samples, running, lags, effort, share)

    if effort.refine and (split := suspected_change(samples)):
        samples, search = _newest_or_all(samples.since(split), samples, start)
        if samples is not everything and samples.numbers is not None:
            changed_at = int(samples.numbers[0])
            subject = subject._replace(changes=subject.changes + 1)
            doubts += trust.doubt_amount(samples.usable, changed=True)
    elif effort.refine and outdated > len(samples) / 2 and not doubts:
        samples, search = _newest_or_all(samples, without_rests(stored), start)
    else:
        search = start(samples)
    model = _assemble(subject, search, doubts, tuple(_notes(subject, stored, search)))
    return replace(model, evidence=replace(model.evidence, fitted=len(samples))), changed_at


def _newest_or_all(newest: Samples, everything: Samples, start: Callable[..., Search]) -> tuple[Samples, Search]:
    """A curved rig on new ground looks like a changed one. But then one model can fit both the old and the new."""
    alone, pooled = (start(samples, share=_SHARE_OF_TWO) for samples in (newest, everything))
    leader = best(pooled.candidates)
    score = leader.optimism(pooled.validation) * alone.validation.score(alone.validation.errors(leader.member))
    return (everything, pooled) if (score < _STILL_ONE_RIG * best(alone.candidates).score).all() else (newest, alone)


def _notes(subject: Subject, stored: Samples, search: Search) -> Iterator[str]:
    if stored.glitches:
        yield f"{stored.glitches} lone wild readings were replaced by the mean of their neighbours."
    for name, share in zip(subject.outputs, stored.measured.mean(axis=0).tolist(), strict=True):
        if share < _WORTH_A_NOTE:
            yield f'"{name}" has a new reading in {share:.1%} of the samples, and was fitted to those.'
    if search.feedback:
        yield CLOSED_LOOP_NOTE


def _assemble(subject: Subject, search: Search, doubts: list[tuple[str, str]], notes: tuple[str, ...]) -> Model:
    chosen, reference, rivals = search.finish()
    samples, validation, member, replicas = search.samples, search.validation, chosen.member, chosen.fit.replicas
    if isinstance(member, NarxModel) and not np.ptp(replicas, axis=0).any():
        replicas = linear_replicas(member, validation)
    trivial = evidence.trivial_errors(validation)
    noise = search.noise(chosen)
    reported = member.weights + _IN_CLOSED_LOOP * (replicas - member.weights) if search.feedback else replicas
    found = evidence.gather(validation, member, reported, noise, (chosen.errors, reference.errors, trivial))
    over_trivial = np.sqrt(validation.powers(chosen.errors) / validation.powers(trivial))
    doubts = (
        doubts
        or list(trust.doubt_readings(samples, subject.outputs))
        or list(trust.doubt_excitation(samples, subject.inputs, search.feedthrough))
        or list(trust.doubt_fit(subject.outputs, over_trivial, bool(search.feedback)))
    )
    if subject.inputs and not doubts:
        y, u = np.split(found.ranges[1], [len(subject.outputs)])
        own, *others = (
            Response(each.member, replicas if each is chosen else replicas[:0], samples.scaling, y, u, subject.dt, 1)
            for each in (chosen, *rivals)
        )
        doubts = list(trust.doubt_direction(own, samples, subject.inputs)) or list(
            trust.doubt_gains(own, others, samples, subject.inputs)
        )
    return Model(*subject, _bounded(member, samples), reference.member, found, Trust.of(doubts), notes)


def _bounded(member: Member, samples: Samples) -> Member:
    """Far beyond the samples its units saturate. If they alone kept it stable, it is stopped before it runs away."""
    if not (isinstance(member, NarxModel) and member.shape.hidden) or member.forest is not None or member.stops:
        return member
    saturated, scaling = member.with_weights(member.weights.copy()), member.scaling
    saturated.parts.mixing[:] = 0
    y, u = samples.centre, scaling.u_centre
    near, far = (spectral_radius(linearize(m, scaling, state_at(m, y, u), u, 1, 1).A) for m in (member, saturated))
    if not near < 1 < far:
        return member
    low, high = (np.array([samples.y.min(axis=0), samples.y.max(axis=0)]) - scaling.y_centre) / scaling.y_scale
    limits = np.array([low, high]) + _ROOM * (high - low) * [[-1], [1]]
    limits[:, samples.angles] = member.limits[:, samples.angles]
    return replace(member, limits=limits)


def _ignorant(subject: Subject, samples: Samples, verdict: Trust) -> Model:
    """The model that repeats the last value."""
    ny, nu = len(subject.outputs), len(subject.inputs)
    member = NarxModel.blank(Shape(1, 1, (0,) * nu), Scaling.identity(ny, nu, samples.angles), "constant")
    last = np.hstack([samples.y[-1], samples.u[-1]]) if len(samples) else np.zeros(ny + nu)
    errors, margins, replicas = np.zeros((3, ny, 3)), np.zeros((2, BANDS, ny)), Fit.untried(member).replicas
    nothing = Evidence(0, 1, errors, margins, np.tile(last, (3, 1)), np.zeros(ny), replicas)
    return Model(*subject, member, member, nothing, verdict)
