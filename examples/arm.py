"""An arm that a geared motor lifts against gravity. Its angle is in radians, and 0 is level."""

import math
from collections.abc import Sequence

import rtsid


def arm(state: Sequence[float], inputs: Sequence[float], parameters: Sequence[float]) -> list[float]:
    angle, speed = state
    k_g, k_v, k_a = parameters  # the volts that hold it level, that keep 1 rad/s, and that give 1 rad/s²
    return [speed, (inputs[0] - k_g * math.cos(angle) - k_v * speed) / k_a]


plant = rtsid.Plant(
    arm,
    dt=0.02,
    states={"angle": (-2, 2), "speed": (-8, 8)},
    measured=["angle"],
    inputs={"volts": (-12, 12)},
    parameters={"kG": (0.5, 6), "kV": (0.5, 6), "kA": (0.02, 1)},
    nominal={"kG": 2, "kV": 2, "kA": 0.2},
)
