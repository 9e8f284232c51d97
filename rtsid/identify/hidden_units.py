"""Hidden units for a member: the few of a fixed menu of sigmoids that would lower its error most.

One Jacobian, taken with the whole menu switched off, ranks them all by a score test. Those chosen are then free to
move.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.budget import Budget, cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.grow import Draft
from rtsid.identify.prediction_error import MemberFit, score_test
from rtsid.model.narx import NarxModel

_MOST_NEW = 6
_LONGEST_MENU = 72
_MOST_ROWS = 1000  # from which the menu is scaled
_PASSES_NEEDED = 4  # the work that must be left, in passes with the whole menu
_WORTH_A_UNIT = 4.0  # the fall in cost, which is about a chi-squared, that pays for one
_LEAST_SHARE_OF_GAIN = 0.005  # and its least share of what the units before it gained

# The menu. An axis is a level, a rate or an input, scaled so that its range runs from -2 to 2.
_RANGE_SEEN = [0.002, 0.998]  # quantiles
_LEAST_RANGE = 0.1
_FRICTION_SLOPE = 12.0  # of a step in a rate, for dry friction
_ALONG_ONE_AXIS = ((0.4, (0, -1.5, 1.5)), (1, (0, -1, 1)), (2.5, (0, -1.5, 1.5, -0.6, 0.6)))  # slopes and their knots
_ACROSS_TWO_AXES = (
    (0.35, -1.5),
    (0.35, 1.5),
    (0.5, 0),
    (1.5, -1),
    (1.5, 1),
)  # slopes and knots, on sums and differences

# The prior's deviations:
_EFFECT_PRIOR = 0.25  # of a unit's curved part, over what the levels and inputs do
_LEAST_CURVED_PART = 0.01
_DRIVE_PRIOR = 0.3  # of what each feature adds to a unit's drive
_LEAST_FEATURE_DEVIATION = 0.2
_BIAS_PRIOR = 0.7
_FRICTION_PRIOR = 0.7  # over the slope of such a step


def add_units(
    base: MemberFit[NarxModel], validation: CrossValidation, budget: Budget, most: int = _MOST_NEW
) -> MemberFit[NarxModel] | None:
    """A start with up to `most` more units, or None if none pays or too little work is left."""
    member, samples = base.member, validation.samples
    rows = np.unique(validation.rows)
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    features = member.regressors(samples.y, samples.u, rows, samples.firsts[rows])
    used = np.count_nonzero(Draft(base, member.shape).deviation.linear, axis=0) > 0
    used[member.columns.products] = False
    menu, sharp = _menu(member, features, used)
    if not len(menu):
        return None
    drives = features @ menu.T
    values = drives / np.sqrt(1 + drives**2)
    gram = features.T @ features + 1e-6 * np.eye(features.shape[1])
    curved = (values - features @ np.linalg.solve(gram, features.T @ values)).std(axis=0)
    deviations = _EFFECT_PRIOR * _linear_effect(member)[:, None] / np.maximum(curved, _LEAST_CURVED_PART)
    inner_deviations = used * _DRIVE_PRIOR / np.maximum(features.std(axis=0), _LEAST_FEATURE_DEVIATION)
    inner_deviations[0] = _BIAS_PRIOR

    def with_units(chosen: list[int]) -> MemberFit[NarxModel]:
        shape = replace(member.shape, hidden=member.shape.hidden + len(chosen))
        draft = Draft(base, shape)
        new = slice(member.shape.hidden, None)
        draft.weights.hidden[new] = draft.mean.hidden[new] = menu[chosen]
        draft.deviation.hidden[new] = np.where(
            sharp[chosen, None], _FRICTION_PRIOR * np.abs(menu[chosen]), inner_deviations
        )
        draft.deviation.mixing[:, new] = deviations[:, chosen]
        return draft.fit()

    everything = with_units(list(range(len(menu))))
    if _PASSES_NEEDED * cost(everything.member, validation, deviations.size) > budget.left:
        return None
    chosen = choose_units(everything, len(menu), most, validation, budget)
    return with_units(chosen) if chosen else None


def _linear_effect(member: NarxModel) -> Floats:
    """For each output, about how far the levels and the inputs move its scaled increment."""
    linear, columns = member.parts.linear, member.columns
    gains = linear[:, columns.taps].reshape(len(linear), -1, member.shape.taps).sum(axis=2)
    return np.sqrt(np.sum(linear[:, columns.levels] ** 2, axis=1) + np.sum(gains**2, axis=1)) + 1e-9


def _menu(member: NarxModel, features: Floats, used: np.ndarray) -> tuple[Floats, np.ndarray]:
    """The (units, features) weights on offer, and which of those units are sharp steps in a rate."""
    columns, identity = member.columns, np.eye(features.shape[1])
    rates, one = identity[columns.steps][: len(member.noise)], identity[0]
    inputs = identity[columns.taps].reshape(-1, member.shape.taps, len(one)).mean(axis=1)
    axes = [_spanning(axis, features) for axis in (*identity[columns.levels], *rates, *inputs) if (used * axis).any()]
    menu = [_FRICTION_SLOPE * rate for rate in rates]
    menu += [slope * (axis - knot * one) for slope, knots in _ALONG_ONE_AXIS for knot in knots for axis in axes]
    for slope, knot in _ACROSS_TWO_AXES:
        menu += [slope * (a + sign * b - knot * one) for a, b in combinations(axes, 2) for sign in (1, -1)]
    count = min(len(menu), _LONGEST_MENU)
    return np.array(menu[:count]), np.arange(count) < len(rates)


def _spanning(axis: Floats, features: Floats) -> Floats:
    """The axis, scaled and shifted so that the range seen runs from -2 to 2."""
    low, high = np.quantile(features @ axis, _RANGE_SEEN)
    shifted = axis.copy()
    shifted[0] = -(low + high) / 2
    return shifted * 4 / max(high - low, _LEAST_RANGE)


def choose_units(
    everything: MemberFit, count: int, most: int, validation: CrossValidation, budget: Budget
) -> list[int]:
    """Among the last `count` units, which so far have no effect, the `most` that would lower the cost furthest.

    Forward selection on the normal equations, each step allowing for all the weights already in.
    """
    member, prior = everything.member, everything.prior_or_vague
    deviation, unit_of = prior.deviation.copy(), np.full(len(member.weights), -1)
    member.split(deviation, member.shape, member.scaling).hidden[:] = 0
    member.split(unit_of, member.shape, member.scaling).mixing[:, -count:] = np.arange(count)
    if not (found := score_test(replace(everything, prior=prior._replace(deviation=deviation)), validation, budget)):
        return []
    free, hessian, gradient = found
    hessian += np.diag(1e-10 * np.diag(hessian))
    offered, known = np.flatnonzero(unit_of[free] >= 0), np.flatnonzero(unit_of[free] < 0)
    units, precision = unit_of[free][offered].tolist(), deviation[free][offered] ** -2.0
    through = np.linalg.solve(hessian[np.ix_(known, known)], hessian[np.ix_(known, offered)])
    gradient, hessian = (
        gradient[offered] - gradient[known] @ through,
        hessian[np.ix_(offered, offered)] - hessian[np.ix_(offered, known)] @ through,
    )
    chosen: list[int] = []
    total = 0.0
    while len(set(chosen)) < most and len(chosen) < len(member.parts.linear) * most:
        gains = gradient**2 / np.maximum(np.diag(hessian), precision)
        best = int(np.argmax(gains))
        if not gains[best] > max(_WORTH_A_UNIT, _LEAST_SHARE_OF_GAIN * total):
            break
        chosen.append(units[best])
        total += gains[best]
        column = hessian[:, best] / hessian[best, best]
        gradient, hessian = gradient - column * gradient[best], hessian - np.outer(column, hessian[best])
    return list(dict.fromkeys(chosen))
