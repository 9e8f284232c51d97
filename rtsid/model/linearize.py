"""A member about an operating point: its state there, how far from rest that is, and its linear equations."""

from __future__ import annotations

import numpy as np

from rtsid.lti import Linear
from rtsid.model.member import Floats, LearnedDynamics, Scaling

_NEWTON_STEPS = 8
_SHOWN = 100.0  # the weight of showing the outputs that were asked for, beside that of standing still
_NEARBY = 1e-4  # the weight of staying near the last guess, which settles what neither of those decides
_LEAST_TREE_SPAN = 0.5  # or a secant would see one leaf


def state_at(member: LearnedDynamics, y: Floats, u: Floats) -> Floats:
    """The flat state, without loads, that shows `y` and is as still as it can be under a held `u`."""
    system = member.state_space
    state, own = system.filter(y[None], u[None])[0], system.order - system.n_loads
    state[own : system.order] = 0
    for _ in range(_NEWTON_STEPS if system.latent else 0):
        A, _, C, _ = system.jacobians(state, u)
        weights = _SHOWN / member.scaling.y_scale
        slopes = np.vstack([A[:own, :own] - np.eye(own), weights[:, None] * C[:, :own], _NEARBY * np.eye(own)])
        misses = [(system.step(state, u) - state)[:own], weights * (system.output(state, u) - y), np.zeros(own)]
        if not np.isfinite(slopes).all():
            break
        move = np.linalg.lstsq(slopes, np.concatenate(misses))[0]
        state[:own] -= move / max(np.abs(move).max(), 1)  # slopes hold for about a deviation
        if np.abs(move).max() < 1e-12:
            break
    return state


def drift(member: LearnedDynamics, y: Floats, u: Floats) -> Floats:
    """How far the rig's own states move in one sample after standing at (y, u), in the units of `linearize`."""
    state, units = state_at(member, y, u), member.probes(member.scaling)[1]
    return (member.state_space.step(state, u) - state)[: len(units)] * units


def linearize(member: LearnedDynamics, usual: Scaling, state: Floats, u: Floats, dt: float, span: float) -> Linear:
    """From secants over `span` of each `usual` movement to either side, which see past friction and small kinks.

    The state is the rig's own and then each input's past values. For a NARX model the former are its past outputs.
    """
    system, (probes, units) = member.in_motion.state_space, member.probes(usual)
    if "trees" in member.curves:
        span = max(span, _LEAST_TREE_SPAN)
    own, n = len(units), system.n_states
    input_probes = np.concatenate([np.repeat(usual.u_scale, system.depths), usual.u_scale])
    moves = np.zeros((own + len(input_probes), n + len(u)))
    moves[:own, :own], moves[own:, system.order :] = probes, np.diag(input_probes)
    points = np.concatenate([state, u]) + span * np.array([moves, -moves])
    x, held = points[..., :n], points[..., n:]
    following = system.step(x, held)
    above, below = np.concatenate(
        [following[..., :own], following[..., system.order :], system.output(x, held)], axis=2
    )
    slopes = (above - below) / (2 * span)
    slopes[:own] = np.linalg.solve(probes, slopes[:own]) / units[:, None]
    slopes[own:] /= input_probes[:, None]
    slopes[:, :own] *= units
    size = n - system.n_loads
    by_state, by_input = slopes[:size].T, slopes[size:].T
    return Linear(by_state[:size].copy(), by_input[:size].copy(), by_state[size:].copy(), by_input[size:].copy(), dt)
