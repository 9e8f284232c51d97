"""Ways to give a fitted member one more part. Each returns a start for `refine`, with a prior that holds it there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Generic

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.prediction_error import VAGUE, M, MemberFit, Prior
from rtsid.identify.samples import Samples
from rtsid.model.member import LearnedDynamics
from rtsid.model.narx import Columns, NarxModel, NarxShape

INPUT_KNOTS = 4
SENSOR_KNOTS = 3
_USUAL_RANGE = [0.01, 0.99]  # quantiles of a signal, between which knots are placed
# The prior's deviations for a curve, in scaled units:
_SLOPE_PRIOR = 0.5
_KNOT_PRIOR = 0.4
_KINK_PRIOR = 1

_COSINE_POWERS = 3  # enough for the 1 / (1 - k cos^2) of a pole on a cart
_LINK_TERM_PRIOR = 0.5  # the deviation of such a term's effect, over that of the largest linear one
_LEAST_TERM_SIZE = 0.3  # RMS, so that a term which has hardly moved gets no vague prior

# An output dwells at an end of its range if enough readings are at it, beside all and beside those near it.
_EDGE_QUANTILE = 0.99
_AT_THE_EDGE = 0.08  # deviations
_NEAR_THE_EDGE = 0.32
_DWELLING_OF_ALL = 0.03
_DWELLING_OF_NEAR = 0.4


class Draft(Generic[M]):
    """A member of another shape that so far behaves as the one that it came from.

    `weights`, and its prior's `mean` and `deviation`, are `Parts` that the caller fills in.
    """

    def __init__(self, base: MemberFit[M], shape: Any) -> None:
        old = base.member
        self.base, self.shape = base, shape
        self._flat = np.zeros((3, old.count_weights(shape, old.scaling)))
        self.weights, self.mean, self.deviation = (old.split(row, shape, old.scaling) for row in self._flat)
        self.deviation.linear[:] = VAGUE
        feature_map = _feature_map(old, shape) if isinstance(old, NarxModel) else np.eye(old.parts.linear.shape[1])
        olds = old.weights, base.prior_or_vague.mean, base.prior_or_vague.deviation
        for new, values in zip((self.weights, self.mean, self.deviation), olds, strict=True):
            for name, table in old.split(values, old.shape, old.scaling)._asdict().items():
                target = getattr(new, name)[: len(table)]
                if name in ("linear", "hidden"):
                    target[:, feature_map.any(axis=0)] = (table @ feature_map)[:, feature_map.any(axis=0)]
                else:
                    target[:, : table.shape[1]] = table

    def fit(self, **changes: Any) -> MemberFit[M]:
        """The draft as a start for `refine`, with these fields of its member changed."""
        member = replace(self.base.member, shape=self.shape, weights=self._flat[0], **changes)
        if isinstance(member, NarxModel):  # a smooth unit that saw a double integrator's rate would damp it
            smooth = np.flatnonzero(~member.dry_friction)[:, None], member.free_rates
            self.weights.hidden[smooth] = self.mean.hidden[smooth] = self.deviation.hidden[smooth] = 0
        return MemberFit.initial(
            member, Prior(self._flat[1], self._flat[2], _integrator_constraints(member)), self.base.variance_inflation
        )


def _integrator_constraints(member: LearnedDynamics) -> Floats | None:
    """Rows for `Prior.constraints`: a double integrator stays one while its own increments' weights sum to 1."""
    outputs = np.flatnonzero(member.integrators == 2)
    if not (len(outputs) and isinstance(member, NarxModel)):
        return None
    ties = np.zeros((len(outputs), len(member.weights)))
    for row, i in zip(ties, outputs, strict=True):
        member.split(row, member.shape, member.scaling).linear[i, member.columns.steps][i :: len(member.noise)] = 1
    return ties


def _feature_map(old: NarxModel, shape: NarxShape) -> Floats:
    """(old features, new features): which stands for which. A dropped lag or tap gives its weight to the nearest."""
    before, after = old.columns, Columns.of(shape, old.scaling)
    feature_map = np.zeros((before.products.stop, after.products.stop))
    feature_map[before.products, after.products] = np.eye(len(old.shape.products), len(shape.products))
    shared = np.arange(min(before.steps.stop, after.steps.stop))
    feature_map[shared, shared] = 1
    if shape.lags > 1:
        ny, dropped = len(old.noise), np.arange(len(shared), before.steps.stop)
        feature_map[dropped, after.steps.stop - ny + (dropped - before.steps.start) % ny] = 1
    for i, shift in enumerate(np.subtract(old.shape.delays, shape.delays)):
        taps = np.arange(old.shape.taps)
        targets = after.taps.start + i * shape.taps + np.clip(taps + shift, 0, shape.taps - 1)
        feature_map[before.taps.start + i * old.shape.taps + taps, targets] = 1
    return feature_map


def integrator(base: MemberFit[NarxModel], outputs: list[int]) -> MemberFit[NarxModel]:
    """Makes these outputs integrators: no equation depends on their levels."""
    draft = Draft(base, base.member.shape)
    angles, ny = base.member.scaling.angles, len(base.member.noise)
    columns = [1 + i for i in outputs] + [1 + ny + angles.index(i) for i in outputs if i in angles]
    for parts in (draft.weights, draft.mean, draft.deviation):
        parts.linear[:, columns] = parts.hidden[:, columns] = 0
    return draft.fit()


def double_integrator(base: MemberFit[NarxModel], outputs: list[int]) -> MemberFit[NarxModel]:
    """Makes these integrating outputs double integrators: nothing damps their rates."""
    draft, ny = Draft(base, base.member.shape), len(base.member.noise)
    for i in outputs:
        for parts in (draft.weights, draft.mean):
            own = parts.linear[i, base.member.columns.steps][i::ny]
            own[0] += 1 - own.sum()
    return draft.fit()


def input_curve(base: MemberFit[M], samples: Samples) -> MemberFit[M]:
    """Adds a Hammerstein nonlinearity: a curve on each input, for a deadband, a saturation or a bend."""
    draft = Draft(base, replace(base.member.shape, input_knots=INPUT_KNOTS))
    scaling = base.member.scaling
    _start_straight(draft, "input_curves", (samples.u - scaling.u_centre) / scaling.u_scale)
    return draft.fit()


def finer_input_curve(base: MemberFit[M], samples: Samples) -> MemberFit[M]:
    """Adds a knot halfway between each two, and between the outer ones and the ends of the range."""
    knots, scaling = base.member.parts.input_curves[:, 1::2], base.member.scaling
    draft = Draft(base, replace(base.member.shape, input_knots=2 * knots.shape[1] + 1))
    ends = np.quantile((samples.u - scaling.u_centre) / scaling.u_scale, _USUAL_RANGE, axis=0)
    marks, first = np.sort(np.hstack([knots, ends.T])), 1 + 2 * knots.shape[1]
    for parts in (draft.weights, draft.mean):
        parts.input_curves[:, first::2] = (marks[:, 1:] + marks[:, :-1]) / 2
    draft.deviation.input_curves[:, first + 1 :: 2] = _KINK_PRIOR  # the new knots stay where they are put
    return draft.fit()


def sensor_curve(base: MemberFit[M], samples: Samples) -> MemberFit[M]:
    """Adds a Wiener nonlinearity: a curve between the dynamics and each output."""
    draft = Draft(base, replace(base.member.shape, sensor_knots=SENSOR_KNOTS))
    _start_straight(draft, "sensor_curves", _scaled_outputs(base.member, samples))
    return draft.fit()


def _start_straight(draft: Draft, part: str, values: Floats) -> None:
    """Makes each curve of this part the identity, with its knots spread over the (rows, signals) `values`."""
    curves, mean, deviation = (getattr(parts, part) for parts in (draft.weights, draft.mean, draft.deviation))
    knots = curves.shape[1] // 2
    low, high = np.quantile(values, _USUAL_RANGE, axis=0)
    curves[:, 0] = 1
    curves[:, 1::2] = low[:, None] + (high - low)[:, None] * (np.arange(knots) + 0.75) / (knots + 0.5)
    mean[:] = curves
    deviation[:, 0], deviation[:, 1::2], deviation[:, 2::2] = _SLOPE_PRIOR, _KNOT_PRIOR, _KINK_PRIOR


def rigid_links(base: MemberFit[NarxModel], samples: Samples) -> MemberFit[NarxModel]:
    """Adds a swinging link's terms: its weight, its centrifugal force and the drives, by powers of its cosine."""
    member, products = base.member, []
    columns, ny = member.columns, len(member.noise)

    def times(a: int, b: int) -> int:
        products.append((a, b))
        return columns.products.start + len(products) - 1

    for place, i in enumerate(member.scaling.angles):
        sine, cosine, rate = 1 + i, 1 + ny + place, columns.steps.start + i
        terms = [sine, times(times(sine, rate), rate), *range(columns.taps.start, columns.taps.stop)]
        for other in set(range(columns.steps.start, columns.steps.start + ny)) - {rate}:
            # What carries the link has its friction, and if it turns, centrifugal and Coriolis forces too.
            whirl = times(times(sine, cosine), other)
            for factors in ((whirl, other), (whirl, rate), (other, cosine)):
                times(*factors)
        for _ in range(_COSINE_POWERS):
            terms = [times(each, cosine) for each in terms]
    draft, rows = Draft(base, replace(member.shape, products=tuple(products))), np.arange(1, len(samples))
    features = draft.fit().member.regressors(samples.y, samples.u, rows, samples.firsts[rows])
    values = features[:, columns.products.start :]
    linear = member.parts.linear
    push = np.abs(np.column_stack([linear[:, columns.levels], linear[:, columns.taps].sum(axis=1)])).max(axis=1)
    # Until the link has swung far the terms are all alike, so each is held to about the size of those that are known.
    draft.deviation.linear[:, columns.products.start :] = np.outer(
        push, _LINK_TERM_PRIOR / np.maximum(_rms(values), _LEAST_TERM_SIZE)
    )
    return draft.fit()


def _rms(values: Floats) -> Floats:
    return np.sqrt(np.mean(values**2, axis=0))


def without_still_inputs(member: NarxModel, samples: Samples) -> MemberFit[NarxModel]:
    """A start in which an input that has never moved has no effect, and gains one only on good evidence."""
    draft = Draft(MemberFit.initial(member), member.shape)
    still = member.columns.taps.start + np.flatnonzero(~np.repeat(samples.moved, member.shape.taps))
    draft.weights.linear[:, still], draft.deviation.linear[:, still] = 0, 1
    return draft.fit()


def resized(base: MemberFit[NarxModel], lags: int, taps: int, later: int) -> MemberFit[NarxModel]:
    """Adds this many lags, taps and samples of delay, or drops them. Only the linear part reads the new ones."""
    old = base.member.shape
    delays = tuple(max(delay + later, 0) for delay in old.delays)
    return Draft(base, replace(old, lags=old.lags + lags, taps=old.taps + taps, delays=delays)).fit()


def stops(base: MemberFit[NarxModel], samples: Samples) -> MemberFit[NarxModel] | None:
    """Adds hard limits where an output dwells at an end of its range. None if no output does."""
    edges = _dwelling_edges(base.member, samples)
    if np.isnan(edges).all() or (edges[0] >= edges[1]).any():
        return None
    return Draft(base, base.member.shape).fit(limits=np.where(np.isnan(edges), base.member.limits, edges), stops=True)


def saturation(base: MemberFit[NarxModel], samples: Samples) -> MemberFit[NarxModel] | None:
    """Like `stops`, but by a sensor curve that is flat there, while the state goes on behind it."""
    edges = _dwelling_edges(base.member, samples)
    if np.isnan(edges).all():
        return None
    start = sensor_curve(base, samples)
    for weights in (start.member.weights, start.prior_or_vague.mean):
        for curve, (low, high) in zip(replace(start.member, weights=weights).parts.sensor_curves, edges.T, strict=True):
            if low < 0:
                curve[1:3] = low, 1
            if high > 0:
                curve[0], curve[5:7] = 0, (high, -1)
    return start


def _dwelling_edges(member: LearnedDynamics, samples: Samples) -> Floats:
    """(2, outputs): each scaled output's least and greatest value if it dwells there, or NaN."""
    scaled = _scaled_outputs(member, samples)
    edges = np.full((2, scaled.shape[1]), np.nan)
    for i, values in enumerate(scaled.T):
        for side, sign in enumerate((-1, 1)):
            edge = np.quantile(sign * values, _EDGE_QUANTILE)
            at, near = (np.mean(sign * values > edge - reach) for reach in (_AT_THE_EDGE, _NEAR_THE_EDGE))
            if at > _DWELLING_OF_ALL and at > _DWELLING_OF_NEAR * near and i not in samples.angles:
                edges[side, i] = sign * np.median((sign * values)[sign * values > edge - _AT_THE_EDGE])
    return edges


def _scaled_outputs(member: LearnedDynamics, samples: Samples) -> Floats:
    return (samples.y - member.scaling.y_centre) / member.scaling.y_scale
