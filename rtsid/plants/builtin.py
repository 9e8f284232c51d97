"""The plants that come with rtsid. Their equations are in cython_ext/physics/equations.pxi.

Each takes the keyword arguments of Plant, to suit a rig: `Motor(dt=0.01, delay=1)`.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

from rtsid.plants import jit
from rtsid.plants.plant import Plant


class _BuiltIn(Plant):
    usual: ClassVar[dict[str, Any]]

    def __init__(self, **changes: Any) -> None:
        name, usual = type(self).__name__.lower(), dict(self.usual)
        if changes.get("dt", usual["dt"]) != usual["dt"]:
            usual["substeps"] = None
        super().__init__(jit.BuiltIn(name), **{"name": name, **usual, **changes})


class PoleCart(_BuiltIn):
    """Holmstrom, Santiago and Lendaris's pole on a cart of 1 kg. `length` is half the pole's; theta is 0 upright."""

    usual: ClassVar = {
        "dt": 0.02,
        "substeps": 1,
        "states": {"x": (-1, 1), "v": (-1, 1), "theta": (-math.pi / 4, math.pi / 4), "omega": (-1, 1)},
        "angles": ["theta"],
        "inputs": {"force": (-5, 5)},
        "parameters": {"mass": (0.02, 1.5), "length": (0.02, 1.5)},
        "nominal": {"mass": 0.5, "length": 0.5},
    }


class Cart(_BuiltIn):
    """Potts and Sammut's point mass swinging from a cart, without the track's ends. Theta is 0 hanging down."""

    usual: ClassVar = {
        "dt": 0.05,
        "states": {"x": (-2, 2), "v": (-3, 3), "theta": (-math.pi, math.pi), "omega": (-6, 6)},
        "angles": ["theta"],
        "inputs": {"force": (-7, 7)},
        "parameters": {"cart_mass": (0.5, 2), "mass": (0.25, 2), "length": (0.5, 2)},
        "nominal": {"cart_mass": 1, "mass": 1, "length": 1},
    }


class Motor(_BuiltIn):
    """A DC motor: the speed settles at `gain` times what `pwm` has beyond the deadband."""

    usual: ClassVar = {
        "dt": 0.02,
        "states": {"speed": (0, 1023)},
        "inputs": {"pwm": (0, 255)},
        "parameters": {"gain": (0.1, 20), "time_constant": (0.02, 2), "deadband": (0, 100)},
        "nominal": {"gain": 4, "time_constant": 0.2, "deadband": 20},
    }


class Pendulum(_BuiltIn):
    """A driven pendulum with viscous friction, and an encoder that gives no velocity. Theta is 0 hanging down."""

    usual: ClassVar = {
        "dt": 0.02,
        "states": {"theta": (-math.pi, math.pi), "omega": (-20, 20)},
        "measured": ["theta"],
        "angles": ["theta"],
        "inputs": {"torque": (-1, 1)},
        "parameters": {"g_over_l": (5, 200), "friction": (0.01, 5), "gain": (1, 100)},
        "nominal": {"g_over_l": 40, "friction": 0.5, "gain": 20},
    }


class Heater(_BuiltIn):
    """A heating element driven in percent, and a thermometer that trails it. In seconds and degrees Celsius."""

    usual: ClassVar = {
        "dt": 1.0,
        "states": {"element": (0, 120), "temperature": (0, 120)},
        "measured": ["temperature"],
        "inputs": {"power": (0, 100)},
        "parameters": {"gain": (0.05, 3), "time_constant": (50, 1000), "sensor_lag": (2, 50), "ambient": (0, 40)},
        "nominal": {"gain": 0.6, "time_constant": 150, "sensor_lag": 15, "ambient": 21},
    }


BUILT_IN = {kind.__name__.lower(): kind for kind in (PoleCart, Cart, Motor, Pendulum, Heater)}
