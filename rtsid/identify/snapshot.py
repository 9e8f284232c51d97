"""From stored samples and the running members to a Model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rtsid.estimate import Estimate
from rtsid.identify import evidence, trust
from rtsid.identify.arx import linear_jackknife_weights
from rtsid.identify.changes import Explanation, changes_between, explain_changes, is_one_rig
from rtsid.identify.context import Context, with_gains
from rtsid.identify.context_fit import remaining_gains
from rtsid.identify.feedback import CLOSED_LOOP_NOTE
from rtsid.identify.prediction_error import MemberFit
from rtsid.identify.relevance import responses, suspected_change, without_rests
from rtsid.identify.samples import Samples
from rtsid.identify.search import Effort, OnlineMember, Search
from rtsid.lti import spectral_radius
from rtsid.model.evidence import BANDS, Doubt, Evidence, Trust
from rtsid.model.linearize import linearize, state_at
from rtsid.model.member import LearnedDynamics, Scaling
from rtsid.model.model import Model
from rtsid.model.narx import NarxModel, NarxShape
from rtsid.model.response import Response

_FEWEST_TO_FIT = 12
_WORTH_A_NOTE = 0.99  # the share of samples in which an output was measured
# The jackknife misses the bias that a rough law leaves (benchmarks: "closed"), so there its spread is widened.
_IN_CLOSED_LOOP = 1.3
_ROOM = 2  # times an output's range: how far beyond the samples a model that would run away is stopped
_SHARE_OF_TWO = 0.6  # of the usual effort, for each of two searches
_ROUGH_SHARE = 0.4  # of the usual effort, for a model that only looks for changes


class Subject(NamedTuple):
    """The first fields of a `Model`."""

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float
    samples: int
    changes: int


def snapshot(
    subject: Subject, stored: Samples, outdated: int, running: Sequence[OnlineMember], lags: int | None, effort: Effort
) -> tuple[Model, int | None]:
    """The model of the rig as it is now. `outdated` counts the stored samples before the last change seen on the tick.

    If the fit finds a later one, the number of the first sample after it comes with the model.
    """

    def start(samples: Samples, share: float = 1, effort: Effort = effort) -> Search:
        return Search(responses(samples) if effort.refine else samples, running, lags, effort, share)

    samples = stored.since(outdated)
    doubts, enough = list(trust.check_amount(samples.usable, outdated > 0)), samples.usable >= _FEWEST_TO_FIT
    samples, pooled = without_rests(samples), None
    everything = without_rests(stored) if outdated and effort.refine else samples
    split = suspected_change(samples) if effort.refine and enough else 0
    if effort.refine and (enough or stored.usable >= trust.FEWEST_SAMPLES):
        pooled = start(everything, share=_SHARE_OF_TWO if outdated or split else 1)
        suspects = _suspects(everything, _number(stored, outdated), _number(samples, split) if split else 0)
        rough = partial(start, share=_ROUGH_SHARE, effort=effort._replace(seconds=None))
        if explanation := explain_changes(everything, pooled, suspects, rough, start):
            since = _number(everything, explanation.contexts[-1].start)
            return _in_context(subject, stored, explanation), since if since > _number(stored, outdated) else None
    if not enough:
        return _ignorant(subject, samples, Trust.of(doubts)), None
    # A curved rig on new ground looks like a changed one. But then one model can fit both the old and the new.
    rival = pooled if outdated > len(samples) / 2 and not doubts else None
    search = pooled if pooled and not outdated else start(samples, share=_SHARE_OF_TWO if split or rival else 1)
    changed_at = None
    if split:
        if not is_one_rig(search, alone := start(newest := samples.since(split), share=_SHARE_OF_TWO)):
            samples, search, changed_at = newest, alone, _number(newest, 0)
            subject = subject._replace(changes=subject.changes + 1)
            doubts += trust.check_amount(samples.usable, changed=True)
    elif rival and is_one_rig(rival, search):
        samples, search = everything, rival
    model = _assemble(subject, search, doubts, tuple(_notes(subject, stored, search)))
    return _fitted_to(model, len(samples)), changed_at


def _fitted_to(model: Model, rows: int) -> Model:
    """The model, saying that it was fitted to so many rows. The holds that a search cut short count too."""
    return replace(model, evidence=replace(model.evidence, fitted=rows))


def _number(samples: Samples, row: int) -> int:
    """The number of that row among all the samples that were learned."""
    assert samples.numbers is not None
    return int(samples.numbers[min(row, len(samples) - 1)]) + (row >= len(samples))


def _suspects(samples: Samples, *numbers: int) -> list[int]:
    """The rows of these changes, and of one before the first."""
    assert samples.numbers is not None
    rows = [row for row in np.searchsorted(samples.numbers, numbers).tolist() if row]
    return [*rows, suspected_change(samples.subset(np.arange(len(samples)) < rows[0]))] if rows else []


def _in_context(subject: Subject, stored: Samples, explanation: Explanation) -> Model:
    """The model of all the converted samples, with the present context's gains."""
    search, samples, (*earlier, present), changes = explanation
    doubts = list(trust.check_context(subject.inputs, present.margins, present.contested))
    model = _assemble(subject._replace(changes=max(subject.changes, changes)), search, doubts, ())
    model = _fitted_to(model, sum(each.stop - each.start for each in explanation.contexts))
    gains = remaining_gains(model.member, samples, present)
    present, member = present._replace(gains=gains * present.gains), with_gains(model.member, gains)
    reference = member if model.reference is model.member else with_gains(model.reference, gains)
    context = {
        name: Estimate(ratio, ratio - abs(ratio) * margin, ratio + abs(ratio) * margin)
        for name, ratio, margin in zip(subject.inputs, *np.array(present.over(earlier[0])).tolist(), strict=True)
    }
    notes = *_change_notes(subject, samples, [*earlier, present]), *_notes(subject, stored, search)
    return replace(model, member=member, reference=reference, context=context, notes=notes)


def _change_notes(subject: Subject, samples: Samples, contexts: list[Context]) -> Iterator[str]:
    """Notes on the last change, and on an earlier time at which the rig was as it is now."""
    *earlier, present = contexts
    while earlier and not changes_between(earlier[-1], present):
        present = present._replace(start=earlier.pop().start)
    if not earlier:
        return
    when = f"sample {_number(samples, present.start)}"
    for name, ratio, margin, differs in zip(
        subject.inputs, *present.over(earlier[-1]), present.differences(earlier[-1]), strict=True
    ):
        if differs:
            yield f'The gain from "{name}" changed by {ratio - 1:+.1%} (±{abs(ratio) * margin:.1%}) at {when}.'
    if alike := [each for each in earlier if not each.differences(present).any()]:
        start, last = _number(samples, alike[-1].start), _number(samples, alike[-1].stop - 1)
        yield f"Since {when} the rig is again as it was from sample {start} to {last}."


def _notes(subject: Subject, stored: Samples, search: Search) -> Iterator[str]:
    if stored.glitches:
        yield f"{stored.glitches} lone wild readings were replaced by the mean of their neighbours."
    for name, share in zip(subject.outputs, stored.measured.mean(axis=0).tolist(), strict=True):
        if share < _WORTH_A_NOTE:
            yield f'"{name}" has a new reading in {share:.1%} of the samples, and was fitted to those.'
    if search.feedback:
        yield CLOSED_LOOP_NOTE


def _assemble(subject: Subject, search: Search, doubts: list[Doubt], notes: tuple[str, ...]) -> Model:
    """Finishes the search, and gives its winner the evidence and the verdict of trust."""
    chosen, reference, rivals = search.finish()
    samples, validation, member, jackknife_weights = (
        search.samples,
        search.validation,
        chosen.member,
        chosen.fit.jackknife_weights,
    )
    if isinstance(member, NarxModel) and not np.ptp(jackknife_weights, axis=0).any():
        jackknife_weights = linear_jackknife_weights(member, validation)
    trivial = evidence.trivial_errors(validation)
    noise = search.noise(chosen)
    reported = (
        member.weights + _IN_CLOSED_LOOP * (jackknife_weights - member.weights)
        if search.feedback
        else jackknife_weights
    )
    found = evidence.gather(validation, member, reported, noise, (chosen.errors, reference.errors, trivial))
    over_trivial = np.sqrt(validation.mean_squares(chosen.errors) / validation.mean_squares(trivial))
    doubts = (
        doubts
        or list(trust.check_readings(samples, subject.outputs))
        or list(trust.check_excitation(samples, subject.inputs, search.feedthrough))
        or list(trust.check_fit(subject.outputs, over_trivial, bool(search.feedback)))
    )
    if subject.inputs and not doubts:
        y, u = np.split(found.ranges[1], [len(subject.outputs)])
        own, *others = (
            Response(
                each.member,
                jackknife_weights if each is chosen else jackknife_weights[:0],
                samples.scaling,
                y,
                u,
                subject.dt,
                1,
            )
            for each in (chosen, *rivals)
        )
        doubts = list(trust.check_direction(own, samples, subject.inputs)) or list(
            trust.check_gains(own, others, samples, subject.inputs)
        )
    return Model(*subject, _bounded(member, samples), reference.member, found, Trust.of(doubts), notes)


def _bounded(member: LearnedDynamics, samples: Samples) -> LearnedDynamics:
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
    member = NarxModel.blank(NarxShape(1, 1, (0,) * nu), Scaling.identity(ny, nu, samples.angles), "constant")
    last = np.hstack([samples.y[-1], samples.u[-1]]) if len(samples) else np.zeros(ny + nu)
    errors, margins, jackknife_weights = (
        np.zeros((3, ny, 3)),
        np.zeros((2, BANDS, ny)),
        MemberFit.initial(member).jackknife_weights,
    )
    nothing = Evidence(0, 1, errors, margins, np.tile(last, (3, 1)), np.zeros(ny), jackknife_weights)
    return Model(*subject, member, member, nothing, verdict)
