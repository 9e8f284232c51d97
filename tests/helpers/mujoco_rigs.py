"""Rigs in another's simulator: MuJoCo's, with its own friction, stops and contact. Joints are read by encoders."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Sequence

import mujoco
import numpy as np

import rtsid

_STEP_S, _COUNT = 0.002, math.tau / 4096
_WORLD = (
    '<mujoco><compiler angle="radian"/><option timestep="{}"/><worldbody>{}</worldbody><actuator>{}</actuator></mujoco>'
)


def _link(joint: str, end: str, mass: float, children: str = "", at: str = "0 0 0") -> str:
    geom = f'<geom type="capsule" fromto="0 0 0 {end}" size="0.01" mass="{mass}" contype="0" conaffinity="0"/>'
    return f'<body pos="{at}"><joint {joint}/>{geom}{children}</body>'


class MujocoRig(rtsid.Adapter):
    """Each output is a joint, and each of `gears` a motor on one. The link delays commands by a sample."""

    def __init__(self, bodies: str, outputs: list[str], gears: dict[str, float], rate_hz: float = 50) -> None:
        super().__init__(rtsid.Rig(outputs, [f"{name}_pwm=-255:255" for name in gears], rate_hz))
        motors = "".join(f'<motor joint="{name}" gear="{gear / 255}"/>' for name, gear in gears.items())
        self._model = mujoco.MjModel.from_xml_string(_WORLD.format(_STEP_S, bodies, motors))
        self._data, self._pipe = mujoco.MjData(self._model), deque([[0.0] * len(gears)])
        self.positions: list[np.ndarray] = []

    def read(self) -> list[rtsid.Reading]:
        self.positions.append(self._data.qpos.copy())
        return [rtsid.Reading((np.round(self._data.qpos / _COUNT) * _COUNT).tolist())]

    def write(self, command: Sequence[float]) -> None:
        self._pipe.append(list(command))
        self._data.ctrl[:] = self._pipe.popleft()
        mujoco.mj_step(self._model, self._data, round(self.rig.dt / _STEP_S))


def two_link_arm(seed: int) -> MujocoRig:
    """It hangs under gravity, and has geared motors with dry friction."""
    vary = random.Random(seed).uniform
    joint = 'name="{}" axis="0 1 0" range="-2.4 2.4" damping="{}" frictionloss="{}" armature="{}"'
    elbow = joint.format("elbow", vary(0.05, 0.15), vary(0.005, 0.03), vary(0.004, 0.01))
    shoulder = joint.format("shoulder", vary(0.2, 0.5), vary(0.02, 0.1), vary(0.01, 0.03))
    bodies = _link(shoulder, "0 0 -0.25", vary(0.2, 0.4), _link(elbow, "0 0 -0.2", vary(0.1, 0.3), at="0 0 -0.25"))
    return MujocoRig(bodies, ["shoulder=-2.2:2.2", "elbow=-2.2:2.2"], {"shoulder": 4, "elbow": 1.2})


def rotary_pendulum(seed: int) -> MujocoRig:
    """Furuta's: a motor turns a level arm, from whose end a pendulum hangs free."""
    vary = random.Random(seed).uniform
    pole = _link(
        f'name="theta" axis="1 0 0" damping="{vary(2e-5, 1e-4)}"', f"0 0 {-vary(0.2, 0.35)}", 0.04, at="0.15 0 0"
    )
    arm = f'name="arm" axis="0 0 1" damping="{vary(0.002, 0.006)}" frictionloss="0.001" armature="{vary(1e-3, 3e-3)}"'
    return MujocoRig(_link(arm, "0.15 0 0", 0.08, pole), ["arm=-6:6", "theta"], {"arm": vary(0.25, 0.4)})
