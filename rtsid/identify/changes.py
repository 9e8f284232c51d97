"""Whether samples that seem to show a changed rig still show one rig: on new ground, or in another context."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.context import Context, converted
from rtsid.identify.context_fit import measure_contexts
from rtsid.identify.epochs import Division, Epoch, divide, misfits
from rtsid.identify.samples import Samples
from rtsid.identify.search import Search
from rtsid.identify.selection import best
from rtsid.identify.short_runs import ShortRuns
from rtsid.identify.trust import FEWEST_SAMPLES
from rtsid.model.member import LearnedDynamics

# Beyond these limits no context is sought, which bounds the time of a fit.
_MOST_SIGNALS = 6
_FEWEST_ROWS = 250
_MOST_EPOCHS = 12
_MOST_RIGS = 3  # rough models, each fitted to an epoch of its own
_LARGEST_FACTOR = 10  # on a gain, beyond which it is not the same rig
_KNOWN_GROUND = 0.25  # the share of a context's rows that must lie where the others have been (ramps behind a deadband)
_STILL_ONE_RIG = 1.5  # how much worse a model of all the samples may be on the newest than a model of those alone
_ENOUGH_ALONE = 200  # rows, for such a model of the newest
# A model explains an epoch if its squared errors there are at most these multiples:
_EXPLAINS = 6  # of its own, in the epoch that it was fitted to
_NEARLY_BEST = 2  # of those of the best model there
_SIGNIFICANT = 1.645  # standard errors (5%, one-sided) by which the model with contexts must beat the one without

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
    """How often the rig changed between two contexts: twice if it was another rig in between,."""
    return 2 if later.start - earlier.stop >= FEWEST_SAMPLES else int(earlier.differences(later).any())


def explain_changes(
    samples: Samples, pooled: Search, suspects: Iterable[int], rough: Start, thorough: Start
) -> Explanation | None:
    """An explanation, if the rig has changed and is now as in earlier samples but for its gains and loads.

    `pooled` is the search of all these samples, and `suspects` are rows near which the rig seems to have changed.
    `rough` and `thorough` start new searches, with less and more work.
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
    ratios = np.abs([present.over(each)[0] for each in contexts]).ravel()
    if not all(1 / _LARGEST_FACTOR < ratio < _LARGEST_FACTOR for ratio in ratios) or not _revisits(samples, contexts):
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


def _revisits(samples: Samples, contexts: list[Context]) -> bool:
    """Whether the last context repeats earlier commands or readings. On new ground a curve looks like a new gain."""
    *earlier, present = contexts
    before = _within(np.arange(len(samples)), earlier)

    def share_inside(signals: Floats) -> float:
        (low, high), now = np.quantile(signals[before], [0.05, 0.95], axis=0), signals[present.start : present.stop]
        return float(((low <= now) & (now <= high)).all(axis=1).mean())

    return max(share_inside(samples.u), share_inside(samples.y)) > _KNOWN_GROUND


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
    """Whether the model of the converted samples beats the plain one, which could fit a mere curve just as well.

    It may do so in all the contexts, or outside the longest, to which the plain model leans.
    """
    longest = max(contexts, key=lambda each: each.stop - each.start)
    runs = ShortRuns.of(member, whole)
    old, new = runs.errors(plain, samples.u), runs.errors(member, whole.u)
    parts = (_within(runs.starts, spans) for spans in (contexts, [each for each in contexts if each is not longest]))
    return any(_vuong(old[part], new[part]) > _SIGNIFICANT for part in parts)


def _vuong(old: Floats, new: Floats) -> float:
    """Vuong's statistic for models that are not nested: the squared errors saved, in standard errors of that."""
    return float(np.sum(old**2 - new**2) / (2 * np.linalg.norm((old - new) * new) + 1e-300))
