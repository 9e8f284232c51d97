"""Where a model's simulation starts when no reading says where the rig is."""

from __future__ import annotations

import numpy as np

from rtsid.arrays import Floats
from rtsid.model.linearize import state_at
from rtsid.model.model import Model

_TIME_CONSTANTS = 25  # for which the rig is left to settle, after which 1e-11 of the way remains
_FEWEST_STEPS = 500
_MOST_STEPS = 1_000_000


def resting_states(model: Model, u: Floats, variant: Model | None = None) -> list[Floats]:
    """The state of each of `running_members` once the rig has settled under a held `u`; or of a variant's.

    A rig that does not surely settle, such as a position or a balancer, stands still as near 0 as it was seen.
    """
    members = (variant or model).running_members[0]
    ny, (low, usual, high) = len(model.outputs), model.evidence.ranges
    slowest = model.modes[0] if model.evidence.fitted and model.modes else None
    lag = slowest.time_constant.value / model.dt if slowest else 0.0
    if lag >= model.evidence.fitted or (slowest and not slowest.surely_decays):
        return [state_at(member, np.clip(0, low, high)[:ny], u) for member in members]
    states, held = [state_at(member, usual[:ny], u) for member in members], u.tolist()
    for member, state in zip(members, states, strict=True):
        move = member.state_space.move
        for _ in range(round(min(_FEWEST_STEPS + _TIME_CONSTANTS * lag, _MOST_STEPS))):
            move(state, held, True)
    return states
