"""Trimming and linearising a member at an operating point."""

from __future__ import annotations

import numpy as np

from rtsid.arrays import Floats
from rtsid.lti import Linear
from rtsid.model.member import LearnedDynamics, Nonlinearity, Scaling

# The search for a latent state weighs these against standing still, whose weight is 1.
_OUTPUT_WEIGHT = 100.0  # showing the outputs that were asked for
_STEP_WEIGHT = 1e-4  # staying near the last guess (Levenberg's damping), where neither of those decides
_NEWTON_STEPS = 8
_CONVERGED = 1e-12
_LEAST_TREE_SPAN = 0.5  # in deviations: a shorter secant would see only one leaf


def state_at(member: LearnedDynamics, y: Floats, u: Floats) -> Floats:
    """Trims the member: the state, without loads, that shows `y` and is as still as it can be under a held `u`.

    A NARX model's state is just those outputs. Latent states are found by Gauss-Newton steps.
    """
    system = member.state_space
    state, own = system.filter(y[None], u[None])[0], system.order - system.n_loads
    state[own : system.order] = 0
    for _ in range(_NEWTON_STEPS if system.latent else 0):
        A, _, C, _ = system.jacobians(state, u)
        weights = _OUTPUT_WEIGHT / member.scaling.y_scale
        jacobian = np.vstack([A[:own, :own] - np.eye(own), weights[:, None] * C[:, :own], _STEP_WEIGHT * np.eye(own)])
        residuals = [(system.step(state, u) - state)[:own], weights * (system.output(state, u) - y), np.zeros(own)]
        if not np.isfinite(jacobian).all():
            break
        move = np.linalg.lstsq(jacobian, np.concatenate(residuals))[0]
        state[:own] -= move / max(np.abs(move).max(), 1)  # the Jacobian holds for about a deviation
        if np.abs(move).max() < _CONVERGED:
            break
    return state


def drift(member: LearnedDynamics, y: Floats, u: Floats) -> Floats:
    """How far the rig's own states move in one sample after standing at (y, u), in the units of `linearize`."""
    state, units = state_at(member, y, u), member.probes(member.scaling)[1]
    return (member.state_space.step(state, u) - state)[: len(units)] * units


def linearize(member: LearnedDynamics, usual: Scaling, state: Floats, u: Floats, dt: float, span: float) -> Linear:
    """The linear system about a state, by central differences over `span` of each `usual` movement.

    Such secants see past friction and small kinks, where a tangent would not. The system's state is the rig's own (for
    a NARX model, its past outputs) and then each input's past values.
    """
    system, (probes, units) = member.in_motion.state_space, member.probes(usual)
    if Nonlinearity.TREES in member.nonlinearities:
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
