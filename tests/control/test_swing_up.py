"""Pendulums that no slow move can lift."""

import math

import gymnasium
import numpy as np
import pytest
from helpers.mujoco_rigs import rotary_pendulum
from helpers.pendulums import HeavyPendulum
from helpers.tiers import slow_but_first

import rtsid
from rtsid import MPC, Rig, SimulatedRig, Track
from rtsid.plants import Pendulum


def run(rig, controller, seconds, **options):
    result = rtsid.run(rig, controller, arm=True, seconds=seconds, clock=rtsid.SimulatedClock(), **options)
    assert result.fault is None
    return result


@pytest.mark.parametrize("seed", slow_but_first([4, 9, 8]), ids=["a weak motor", "much friction", "a quick cart"])
def test_random_pendulums_stand_up_from_nothing(seed):
    assert HeavyPendulum(seed).swings_to_stand() < 25


@pytest.mark.slow
def test_mujocos_rotary_pendulum_stands_up_from_nothing():
    run(rig := rotary_pendulum(0), Track({"theta": math.pi}), 25, angles=["theta"])
    assert np.cos(np.array(rig.positions)[-100:, 1]).max() < -0.995


def test_a_pendulum_too_heavy_to_lift_stands_up_from_nothing():
    result = run(SimulatedRig(Pendulum(), noise=0.001), Track({"theta": math.pi}), 20, angles=["theta"])
    assert np.cos(result.trace["theta"][-250:]).max() < -0.995


def test_gymnasiums_pendulum_stands_up_from_nothing():
    class Gym(rtsid.Adapter):
        def __init__(self):
            super().__init__(Rig(["theta"], ["torque=-2:2"], 20))
            self.env, self.angles = gymnasium.make("Pendulum-v1").unwrapped, []
            self.env.reset(seed=0)
            self.env.state = np.array([math.pi, 0])

        def read(self):
            self.angles.append(math.remainder(self.env.state[0], math.tau))
            return [rtsid.Reading([round(self.angles[-1], 3)])]

        def write(self, command):
            self.env.step(np.array(command))

    run(gym := Gym(), Track({"theta": 0}), 45, angles=["theta"])
    assert max(map(abs, gym.angles[-100:])) < 0.05


def test_a_plants_own_equations_swing_it_up():
    result = run(SimulatedRig(plant := Pendulum(), noise=0.001), MPC(plant, {"theta": math.pi}), 6)
    assert np.cos(result.trace["theta"][-50:]).max() < -0.995
