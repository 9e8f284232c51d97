"""Ways to give a fitted member one more part. Each returns a start for `refine`, with a prior that holds it there."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rtsid.identify.member import Floats, Member, Parts, Shape, count_weights, split
from rtsid.identify.refine import Fit, Prior
from rtsid.identify.samples import Samples

_VAGUE = 100.0


class _Draft:
    """A member of a larger shape that so far behaves as the one that it came from."""

    def __init__(self, base: Fit, part: str, shape: Shape) -> None:
        old = base.member
        self.base, self.shape = old, shape
        self.name = part if old.name in ("linear", "ARX") else f"{old.name} + {part}"
        size = count_weights(shape, old.scaling)
        self._flat = np.zeros((3, size))
        self.weights, self.mean, self.deviation = (split(row, shape, old.scaling) for row in self._flat)
        prior = base.prior or Prior(np.zeros_like(old.weights), np.full_like(old.weights, _VAGUE))
        for parts, values in zip((self.weights, self.mean, self.deviation), (old.weights, *prior), strict=True):
            _copy(split(values, old.shape, old.scaling), parts)

    def fit(self, limits: Floats | None = None) -> Fit:
        limits = self.base.limits if limits is None else limits
        member = replace(self.base, name=self.name, shape=self.shape, weights=self._flat[0], limits=limits)
        return Fit.untried(member, Prior(self._flat[1], self._flat[2]))


def _copy(source: Parts, target: Parts) -> None:
    for old, new in zip(source, target, strict=True):
        new[: old.shape[0], : old.shape[1]] = old


def integrator(base: Fit, outputs: list[int]) -> Fit:
    """Nothing depends on where these outputs are."""
    draft = _Draft(base, "integrator", base.member.shape)
    angles, ny = base.member.scaling.angles, len(base.member.noise)
    columns = [1 + i for i in outputs] + [1 + ny + angles.index(i) for i in outputs if i in angles]
    for parts in (draft.weights, draft.mean, draft.deviation):
        parts.linear[:, columns] = 0
    return draft.fit()


def input_curve(base: Fit, samples: Samples, knots: int) -> Fit:
    """Deadband, saturation or a bend between each input and the dynamics."""
    draft = _Draft(base, "input curve", replace(base.member.shape, input_knots=knots))
    scaling = base.member.scaling
    _straighten(draft, "input_curves", (samples.u - scaling.u_centre) / scaling.u_scale)
    return draft.fit()


def sensor_curve(base: Fit, samples: Samples, knots: int) -> Fit:
    """The same between the dynamics and each output."""
    draft = _Draft(base, "sensor curve", replace(base.member.shape, sensor_knots=knots))
    _straighten(draft, "sensor_curves", _scaled_outputs(base.member, samples))
    return draft.fit()


def _straighten(draft: _Draft, part: str, values: Floats) -> None:
    curves, mean, deviation = (getattr(parts, part) for parts in (draft.weights, draft.mean, draft.deviation))
    knots = curves.shape[1] // 2
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    curves[:, 0] = 1
    curves[:, 1::2] = low[:, None] + (high - low)[:, None] * (np.arange(knots) + 0.75) / (knots + 0.5)
    mean[:] = curves
    deviation[:, 0], deviation[:, 1::2], deviation[:, 2::2] = 0.5, 0.4, 1


def friction(base: Fit, samples: Samples) -> Fit:
    """A sharp unit on each output's rate."""
    member = base.member
    directions = np.zeros((len(member.noise), member.columns.taps.stop))
    directions[:, member.columns.steps][:, : len(directions)] = 10 * np.eye(len(directions))
    return _add_units(base, "friction", directions, 0.5 * directions, samples)


def network(base: Fit, samples: Samples, along: int, across: int) -> Fit:
    """Smooth units: `along` each level, rate and input, and `across` each pair of them."""
    member, ny = base.member, len(base.member.noise)
    columns, shape = member.columns, member.shape
    identity = np.eye(columns.taps.stop)
    axes = [*identity[columns.levels], *identity[columns.steps][:ny]]
    axes += list(identity[columns.taps].reshape(-1, shape.taps, len(identity)).mean(axis=1))
    rows = np.flatnonzero(samples.ages > 0)[:: 1 + len(samples) // 2000]
    features = member.dynamics.regressors(member.weights, samples.y, samples.u, rows, samples.firsts[rows])
    axes = [_standardised(axis, features) for axis in axes if not _ignored(base, axis)]
    units = [axis - knot * identity[0] for axis in axes for knot in (np.arange(along) - (along - 1) / 2) * 3 / along]
    pairs = [(a, b) for i, a in enumerate(axes) for b in axes[:i]]
    units += [0.5 * (a + sign * b) - 0.5 * identity[0] for a, b in pairs[: 3 * across] for sign in (1, -1)]
    spread = 0.3 / np.maximum(features.std(axis=0), 0.2)
    spread[0] = 0.7
    return _add_units(base, "network", np.array(units), np.tile(spread, (len(units), 1)), samples)


def _ignored(base: Fit, axis: Floats) -> bool:
    member = base.member
    return (
        base.prior is not None and not (split(base.prior.deviation, member.shape, member.scaling).linear @ axis).any()
    )


def _standardised(axis: Floats, features: Floats) -> Floats:
    """So that the range seen runs from -2 to 2."""
    low, high = np.quantile(features @ axis, [0.002, 0.998])
    scaled = axis.copy()
    scaled[0] = -(low + high) / 2
    return scaled * 4 / max(high - low, 0.1)


def _add_units(base: Fit, part: str, units: Floats, spread: Floats, samples: Samples) -> Fit:
    member = base.member
    draft = _Draft(base, part, replace(member.shape, hidden=member.shape.hidden + len(units)))
    new, columns, linear = slice(member.shape.hidden, None), member.columns, member.parts.linear
    used = draft.deviation.linear.any(axis=0)
    draft.weights.hidden[new] = draft.mean.hidden[new] = units
    draft.deviation.hidden[new] = spread * used
    # A unit may push about as hard as the levels and inputs do.
    gains = linear[:, columns.taps].reshape(len(linear), -1, member.shape.taps).sum(axis=2)
    push = np.sqrt(np.sum(linear[:, columns.levels] ** 2, axis=1) + np.sum(gains**2, axis=1))
    draft.deviation.mixing[:, new] = 0.5 * push[:, None] + 1e-9
    return draft.fit(fence(member, samples, np.flatnonzero(used[1 : 1 + len(linear)])))


def fence(member: Member, samples: Samples, outputs: np.ndarray) -> Floats:
    """Limits a whole range beyond what was seen: out there a curved member knows nothing, and may run away."""
    scaled, limits = _scaled_outputs(member, samples), member.limits.copy()
    low, high = scaled.min(axis=0), scaled.max(axis=0)
    for i in outputs:
        if i not in member.scaling.angles and not member.shape.sensor_knots:
            limits[:, i] = max(limits[0, i], 2 * low[i] - high[i]), min(limits[1, i], 2 * high[i] - low[i])
    return limits


def stops(base: Fit, samples: Samples) -> Fit | None:
    """Hard limits where an output dwells at the end of its range, if one does."""
    scaled, limits = _scaled_outputs(base.member, samples), base.member.limits.copy()
    for i, values in enumerate(scaled.T):
        for side, sign in enumerate((-1, 1)):
            edge = np.quantile(sign * values, 0.99)
            at, near = (np.mean(sign * values > edge - reach) for reach in (0.08, 0.32))
            if at > 0.03 and at > 0.45 * near and i not in samples.angles:
                limits[side, i] = sign * np.median((sign * values)[sign * values > edge - 0.08])
    if np.array_equal(limits, base.member.limits) or (limits[0] >= limits[1]).any():
        return None
    return _Draft(base, "stops", base.member.shape).fit(limits)


def _scaled_outputs(member: Member, samples: Samples) -> Floats:
    return (samples.y - member.scaling.y_centre) / member.scaling.y_scale
