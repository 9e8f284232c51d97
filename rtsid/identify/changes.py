"""Whether samples that seem to show a changed rig still show one rig: on new ground, or in another context."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from rtsid.identify.context import Context, converted, measure_contexts
from rtsid.identify.epochs import Division, Epoch, divide, misfits
from rtsid.identify.samples import Samples
from rtsid.identify.search import Search
from rtsid.identify.selection import best
from rtsid.identify.short_runs import ShortRuns
from rtsid.identify.trust import FEWEST_SAMPLES
from rtsid.model.member import LearnedDynamics

_MOST_SIGNALS, _FEWEST_ROWS, _MOST_EPOCHS, _MOST_RIGS = 6, 250, 12, 3
_LARGEST = 10  # a factor on a gain, beyond which it is not the same rig
_STILL_ONE_RIG = 1.5  # how much worse a model of all the samples may be on the newest than a model of those alone
_ENOUGH_ALONE = 200  # rows
# Ratios of squared errors:
_EXPLAINS = 6  # a member's in an epoch, over those in the epoch that it was fitted to
_NEARLY_BEST = 2  # and over those of the best member there
_HELPS = 0.9  # the model's with contexts, over those without

Start = Callable[[Samples], Search]


class Explanation(NamedTuple):
    search: Search
    """Of the samples that show the present rig, converted to its present context."""
    converted: Samples
    """All the samples, with the inputs of those converted."""
    contexts: list[Context]
    """Of those samples, oldest first, with rows that count among all the samples."""
    changes: int


def is_one_rig(pooled: Search, alone: Search) -> bool:
    """Whether the best model of all the samples does about as well on the newest as the best of those alone."""
    leader = best(pooled.candidates)
    score = leader.optimism(pooled.validation) * alone.validation.score(alone.validation.errors(leader.member))
    return bool((score < _STILL_ONE_RIG * best(alone.candidates).score).all())


def changes_between(earlier: Context, later: Context) -> int:
    """Two if the rig was another in between, for longer than a jolt lasts."""
    return 2 if later.start - earlier.stop >= FEWEST_SAMPLES else int(earlier.differences(later).any())


def explain_changes(
    samples: Samples, pooled: Search, suspects: Iterable[int], rough: Start, thorough: Start
) -> Explanation | None:
    """If the rig has changed, and is now as in earlier samples but for its gains and loads.

    `pooled` is of all these samples, and `suspects` are rows near which it seems to have changed.
    """
    signals = samples.y.shape[1] + len(samples.moved)
    if len(samples) < _FEWEST_ROWS or signals > _MOST_SIGNALS or not samples.moved or not all(samples.moved):
        return None
    if not (found := _present_rig(_leader(pooled), samples, suspects, rough)):
        return None
    member, division, kin = found
    contexts = measure_contexts(member, division, kin)
    if len(contexts) < 2 or (present := contexts[-1]).stop < len(samples):
        return None
    if not all(1 / _LARGEST < abs(ratio) < _LARGEST for each in contexts for ratio in present.over(each)[0]):
        return None
    if not (changes := sum(changes_between(*pair) for pair in pairwise(contexts))):
        return None
    whole = converted(samples, contexts, present)
    search = thorough(_samples_of(whole, contexts))
    if not _helps(_leader(pooled), samples, _leader(search), whole, contexts):
        return None
    newest = samples.since(present.start)
    if newest.usable >= _ENOUGH_ALONE and not is_one_rig(search, rough(newest)):
        return None
    return Explanation(search, whole, contexts, changes)


def _leader(search: Search) -> LearnedDynamics:
    member: LearnedDynamics = best(search.candidates).member
    return member


def _within(rows: np.ndarray, spans: list[Context] | list[Epoch]) -> np.ndarray:
    return np.any([(each.start <= rows) & (rows < each.stop) for each in spans], axis=0)


def _present_rig(
    pooled: LearnedDynamics, samples: Samples, suspects: Iterable[int], rough: Start
) -> tuple[LearnedDynamics, Division, list[Epoch]] | None:
    """A member that explains the last epoch and an earlier one, the runs that judge it, and all that it explains.

    The pooled member has bent itself to the changes. So others are fitted: between the suspected rows, or else to the
    longest epoch, and then to the longest that none fits as well as its own.
    """
    members, homes = list[LearnedDynamics](), list[Epoch]()
    if edges := sorted({*suspects} - {0}):
        strange, wanted = [Epoch(*span) for span in pairwise([0, *edges, len(samples)])], _MOST_RIGS
    elif len(strange := divide([pooled], samples).epochs) > 1:
        wanted = 1
    else:
        return None
    while fresh := _longest(samples, strange)[: min(wanted, _MOST_RIGS - len(members))]:
        members += [_leader(rough(_samples_of(samples, [each]))) for each in fresh]
        homes += fresh
        division = divide(members, samples, homes[0])
        if len(epochs := division.epochs) > _MOST_EPOCHS:
            return None
        if len(epochs) == 1:  # what one member misses everywhere alike may still tell two apart
            strange, explained = [each for each in strange if each not in fresh], np.zeros((1, 1), bool)
            continue
        left = np.column_stack([misfits(member, division) for member in members])
        usual = left[np.searchsorted([each.stop for each in epochs], np.mean(homes, axis=1)), range(len(homes))]
        explained = (left <= _EXPLAINS * usual) & (left <= _NEARLY_BEST * left.min(axis=1, keepdims=True))
        strange, wanted = list(compress(epochs, (left / usual).min(axis=1) > _NEARLY_BEST)), 1
    if not members or not (able := np.flatnonzero(explained[-1] & explained[:-1].any(axis=0)).tolist()):
        return None
    which = min(able, key=left[-1].__getitem__)
    member, kin, fitted = members.pop(which), list(compress(epochs, explained[:, which])), homes[which]
    home = max(kin, key=lambda each: each.rows)
    # A change is suspected late, and a member that has seen some of it would measure it too small.
    if max(home.start - fitted.start, fitted.stop - home.stop) > division.runs.length:
        member = _leader(rough(_samples_of(samples, [home])))
    return member, divide([member, *members], samples, home), kin


def _samples_of(samples: Samples, spans: list[Context] | list[Epoch]) -> Samples:
    return samples.subset(_within(np.arange(len(samples)), spans))


def _longest(samples: Samples, epochs: list[Epoch]) -> list[Epoch]:
    """Those that are long enough for a fit, longest first."""
    enough = [each for each in epochs if _samples_of(samples, [each]).usable >= FEWEST_SAMPLES]
    return sorted(enough, key=lambda each: -each.rows)


def _helps(
    plain: LearnedDynamics, samples: Samples, member: LearnedDynamics, whole: Samples, contexts: list[Context]
) -> bool:
    """In all the contexts, or outside the longest, to which the plain member leans. A mere curve it can fit too."""
    longest = max(contexts, key=lambda each: each.stop - each.start)
    runs = ShortRuns.of(member, whole)
    old, new = (np.sum(runs.errors(*each) ** 2, axis=1) for each in ((plain, samples.u), (member, whole.u)))
    parts = (_within(runs.starts, spans) for spans in (contexts, [each for each in contexts if each is not longest]))
    return any(new[part].sum() < _HELPS * old[part].sum() for part in parts)
