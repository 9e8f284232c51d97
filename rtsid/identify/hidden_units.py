"""Hidden units for a member: the few of a fixed menu that would lower its error most.

One Jacobian, taken with the whole menu switched off, ranks them all. Those chosen are then free to move.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from rtsid.identify.budget import Budget, cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.grow import Draft
from rtsid.identify.prediction_error import Fit, score_test
from rtsid.model.member import Floats
from rtsid.model.narx import NarxModel

_MOST_NEW, _LONGEST_MENU = 6, 72
_WORTH = 4.0  # the fall in cost, which is about a chi-squared, that pays for a unit
_PUSH = 0.25  # the prior for a unit's curved part, as a share of what the levels and inputs do
_SHARP = 12.0


def add_units(
    base: Fit[NarxModel], validation: CrossValidation, budget: Budget, most: int = _MOST_NEW
) -> Fit[NarxModel] | None:
    member, samples = base.member, validation.samples
    rows = np.unique(validation.rows)
    rows = rows[:: 1 + len(rows) // 1000]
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
    deviations = _PUSH * _push(member)[:, None] / np.maximum(curved, 0.01)
    spread = used * 0.3 / np.maximum(features.std(axis=0), 0.2)
    spread[0] = 0.7

    def with_units(chosen: list[int]) -> Fit[NarxModel]:
        shape = replace(member.shape, hidden=member.shape.hidden + len(chosen))
        draft = Draft(base, shape)
        new = slice(member.shape.hidden, None)
        draft.weights.hidden[new] = draft.mean.hidden[new] = menu[chosen]
        draft.deviation.hidden[new] = np.where(sharp[chosen, None], 0.7 * np.abs(menu[chosen]), spread)
        draft.deviation.mixing[:, new] = deviations[:, chosen]
        return draft.fit()

    everything = with_units(list(range(len(menu))))
    if 4 * cost(everything.member, validation, deviations.size) > budget.left:
        return None
    chosen = choose_units(everything, len(menu), most, validation, budget)
    return with_units(chosen) if chosen else None


def _push(member: NarxModel) -> Floats:
    linear, columns = member.parts.linear, member.columns
    gains = linear[:, columns.taps].reshape(len(linear), -1, member.shape.taps).sum(axis=2)
    return np.sqrt(np.sum(linear[:, columns.levels] ** 2, axis=1) + np.sum(gains**2, axis=1)) + 1e-9


def _menu(member: NarxModel, features: Floats, used: np.ndarray) -> tuple[Floats, np.ndarray]:
    """Rows of hidden weights, and which of them are sharp steps in a rate."""
    columns, identity = member.columns, np.eye(features.shape[1])
    rates, one = identity[columns.steps][: len(member.noise)], identity[0]
    inputs = identity[columns.taps].reshape(-1, member.shape.taps, len(one)).mean(axis=1)
    axes = [_spanning(axis, features) for axis in (*identity[columns.levels], *rates, *inputs) if (used * axis).any()]
    menu = [_SHARP * rate for rate in rates]
    menu += [slope * (axis - knot * one) for slope, knots in _ALONG for knot in knots for axis in axes]
    for slope, knot in _ACROSS:
        menu += [slope * (a + sign * b - knot * one) for a, b in combinations(axes, 2) for sign in (1, -1)]
    count = min(len(menu), _LONGEST_MENU)
    return np.array(menu[:count]), np.arange(count) < len(rates)


_ALONG = ((0.4, (0, -1.5, 1.5)), (1, (0, -1, 1)), (2.5, (0, -1.5, 1.5, -0.6, 0.6)))
_ACROSS = ((0.35, -1.5), (0.35, 1.5), (0.5, 0), (1.5, -1), (1.5, 1))


def _spanning(axis: Floats, features: Floats) -> Floats:
    """Scaled and shifted so that the range seen runs from -2 to 2."""
    low, high = np.quantile(features @ axis, [0.002, 0.998])
    shifted = axis.copy()
    shifted[0] = -(low + high) / 2
    return shifted * 4 / max(high - low, 0.1)


def choose_units(everything: Fit, count: int, most: int, validation: CrossValidation, budget: Budget) -> list[int]:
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
        if not gains[best] > max(_WORTH, 0.005 * total):
            break
        chosen.append(units[best])
        total += gains[best]
        column = hessian[:, best] / hessian[best, best]
        gradient, hessian = gradient - column * gradient[best], hessian - np.outer(column, hessian[best])
    return list(dict.fromkeys(chosen))
