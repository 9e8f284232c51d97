"""Ways to grow a model with latent states: units from a menu aimed at what it misses, or one more state."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.budget import Budget
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.grow import Draft
from rtsid.identify.hidden_units import choose_units
from rtsid.identify.prediction_error import MemberFit, Prior
from rtsid.model.latent import LatentModel
from rtsid.model.member import no_limits

_MENU_WEIGHTS = 240  # the menu is ranked by one Jacobian, which must stay affordable
_SHORTEST_MENU = 12
_MOST_ROWS = 2000
_STEEPNESS = 1.5  # the deviation of a new unit's drive
_KNOT_QUANTILES = (0.1, 0.9)  # of that drive, between which its knot is drawn
_HINGE_SHARE = 0.7  # of the menu. The other units are sigmoids
_WHITENING_RIDGE = 0.02
_SLOWEST_NEW_POLE = 0.9
# The prior's deviations:
_DRIVE_PRIOR = 2.0
_NEW_STATE_PRIOR = 0.5


def add_latent_units(
    base: MemberFit[LatentModel], count: int, validation: CrossValidation, budget: Budget, random: np.random.Generator
) -> MemberFit[LatentModel] | None:
    """A start with up to `count` more hidden units, the best of a random menu. None if none pays."""
    member, n = base.member, base.member.order
    rows = np.sort(random.permutation(len(validation.rows) - 2)[:_MOST_ROWS])
    states, errors = validation.states(member)[:, :n], validation.errors(member)
    budget.spend(member, validation)
    seen = np.hstack([states[rows], validation.samples.delayed_inputs(member.shape.delays)[validation.rows[rows]]])
    deviations = member.split(base.prior_or_vague.deviation, member.shape, member.scaling).linear
    # A unit that feeds an output may see an input only if that has feedthrough.
    seen_by_outputs = np.append(np.ones(n, bool), deviations[n, 1 + n :] > 0)
    size = max(_MENU_WEIGHTS // len(deviations), _SHORTEST_MENU, 2 * count)
    missed = np.hstack([errors[rows + 1] - errors[rows], errors[rows + 2] - errors[rows + 1], errors[rows]])
    feeds_outputs = (np.arange(size) % 2 == 0) | seen_by_outputs.all()
    directions = np.empty((size, len(seen_by_outputs)))
    for chosen, sees in ((feeds_outputs, seen_by_outputs), (~feeds_outputs, np.ones_like(seen_by_outputs))):
        directions[chosen] = _directions(member, seen * sees, missed, int(chosen.sum()), random) * sees
    drives = seen @ directions.T
    knots = np.array([np.quantile(drive, random.uniform(*_KNOT_QUANTILES)) for drive in drives.T])
    menu = np.column_stack([-knots, directions]) * (_STEEPNESS / (drives.std(axis=0) + 1e-9))[:, None]
    hinges = random.random(size) < _HINGE_SHARE

    def with_units(chosen: list[int]) -> MemberFit[LatentModel]:
        draft = Draft(base, replace(member.shape, hinges=member.shape.hinges + tuple(hinges[chosen].tolist())))
        new = slice(member.shape.hidden, None)
        draft.weights.hidden[new] = draft.mean.hidden[new] = menu[chosen]
        draft.deviation.hidden[new] = _DRIVE_PRIOR * (np.append(True, seen_by_outputs) | ~feeds_outputs[chosen, None])
        draft.deviation.mixing[:, new] = deviations[:, :1]
        draft.deviation.mixing[n:, new] *= feeds_outputs[chosen]
        return draft.fit()

    chosen = choose_units(with_units(list(range(size))), size, count, validation, budget)
    return with_units(chosen) if chosen else None


def _directions(member: LatentModel, seen: Floats, missed: Floats, count: int, random: np.random.Generator) -> Floats:
    """(count, features) directions for new units, among the states and inputs that were `seen`.

    Half are those along which the `missed` errors are most curved (Li's principal Hessian directions). The others lie
    along an output or an input, or are random.
    """
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(seen.T)))
    whiten = axes / np.sqrt(np.abs(variances) + _WHITENING_RIDGE)
    white = (seen - seen.mean(axis=0)) @ whiten
    curved = [
        np.linalg.eigh((white.T * (error - error.mean())) @ white)
        for error in (missed / (missed.std(axis=0) + 1e-300)).T
    ]
    strengths, aimed = np.concatenate([each[0] for each in curved]), np.hstack([each[1] for each in curved])
    aimed = (whiten @ aimed[:, np.argsort(-np.abs(strengths))[: max(count // 4, 2)]]).T
    signals = np.vstack([member.parts.linear[member.order :, 1:], np.eye(seen.shape[1])[member.order :]])
    signals = signals[(seen @ signals.T).any(axis=0)]
    kinds = aimed, aimed, signals if len(signals) else aimed, random.standard_normal((count, len(whiten))) @ whiten.T
    return np.array([random.choice(kinds[i % len(kinds)]) for i in range(count)]).reshape(count, seen.shape[1])


def one_more_state(
    base: MemberFit[LatentModel], validation: CrossValidation, random: np.random.Generator
) -> MemberFit[LatentModel]:
    """A start with one more state, which lags behind a random mix of the others and so far acts on nothing."""
    old, n = base.member, base.member.order
    shape = replace(old.shape, states=n + 1)
    flat = np.zeros((3, old.count_weights(shape, old.scaling)))
    for row, values in zip(flat, (old.weights, base.prior_or_vague.mean, base.prior_or_vague.deviation), strict=True):
        parts, new = old.split(values, old.shape, old.scaling), old.split(row, shape, old.scaling)
        new.linear[:] = np.insert(np.insert(parts.linear, n, 0, axis=0), 1 + n, 0, axis=1)
        new.mixing[:], new.hidden[:] = np.insert(parts.mixing, n, 0, axis=0), np.insert(parts.hidden, 1 + n, 0, axis=1)
        new.input_curves[:], new.sensor_curves[:] = parts.input_curves, parts.sensor_curves
    weights, mean, deviation = (old.split(row, shape, old.scaling) for row in flat)
    mix, pole = random.standard_normal(n), random.uniform(0, _SLOWEST_NEW_POLE)
    mix /= (validation.states(old)[:, :n] @ mix).std() + 1e-9
    weights.linear[n, 1 : 2 + n] = mean.linear[n, 1 : 2 + n] = np.append((1 - pole) * mix, pole)
    deviation.linear[n] = deviation.mixing[n] = _NEW_STATE_PRIOR
    deviation.linear[:, 1 + n], deviation.hidden[:, 1 + n] = deviation.linear[:, 0], _DRIVE_PRIOR
    tables: dict[str, Any] = {
        "limits": no_limits(n + 1),
        "disturbances": np.pad(old.disturbances, ((0, 0), (0, 1))),
        "rest": np.vstack([old.rest, mix @ old.rest]),
    }
    return MemberFit.initial(
        replace(old, shape=shape, weights=flat[0], **tables), Prior(flat[1], flat[2]), base.variance_inflation
    )
