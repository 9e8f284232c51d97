"""The planner's work is fitted to the computer. Each test gives it a timer of a computer that does not exist."""

import itertools
import math

import numpy as np
import pytest

import rtsid
from rtsid.control.mpc.controller import PredictiveController
from rtsid.plants import Motor, Pendulum, PoleCart


def run(track, rig, seconds, iteration_s=None, **options):
    """An iteration over the usual 40 steps takes that long."""
    if iteration_s:
        track.timer = itertools.count(step=iteration_s).__next__
    result = rtsid.run(rig, track, arm=True, seconds=seconds, clock=rtsid.SimulatedClock(), **options)
    assert result.fault is None
    return result, [text for _, text in result.events if "the planner gets" in text]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("iteration_s", "horizon", "iterations"),
    [(None, 40, 14), (1e-4, 40, 14), (6.5e-4, 40, 7), (1.58e-3, 30, 3), (0.1, 20, 3)],
)
def test_a_slow_computer_gives_up_iterations_and_then_horizon_and_still_tracks(iteration_s, horizon, iterations):
    track = rtsid.Track({"speed": "300/500@8"})
    result, said = run(track, rtsid.SimulatedRig(Motor(), noise=2), 12, iteration_s)
    assert track.summary()["planner"] == {"horizon": horizon, "iterations": iterations}
    assert [f"{horizon} steps and" in text for text in said] == [True] * bool(iteration_s)
    assert any("lower --rate" in text for text in said) == (iteration_s == 0.1)
    step = result.trace.step("speed", 500, at_s=8)
    assert (step.overshoot < 0.05, step.settling_s < 1.5) == (True, True)


def test_a_plan_stays_within_its_iterations():
    """The plant counts its own calls. A hanging pendulum's plan restarts at every sample."""

    def most_calls(iteration_s):
        calls = []

        def derivative(z, u, p):
            calls[-1:] = [sum(calls[-1:]) + 1]
            return [z[1], -p[0] * math.sin(z[0]) + u[0]]

        class Counted(rtsid.MPC):
            def step(self, sample):
                calls.append(0)
                return super().step(sample)

        plant = rtsid.Plant(
            derivative,
            states={"theta": (-4, 4), "omega": (-10, 10)},
            inputs={"torque": (-3, 3)},
            parameters={"gravity": (9, 11)},
            dt=0.02,
            angles=["theta"],
        )
        run(mpc := Counted(plant, {"theta": math.pi}), rtsid.SimulatedRig(plant), 0.4, iteration_s)
        return max(calls[1:]), mpc.design.horizon * mpc.design.effort.iterations

    (full, full_work), (cut, cut_work) = most_calls(None), most_calls(1.15e-3)
    assert cut_work <= full_work / 4
    assert cut < 0.7 * full  # at full effort, most searches converge early


def test_a_slow_computer_keeps_the_horizon_that_the_margins_need():
    _, said = run(rtsid.MPC(PoleCart(), {"x": 0}), rtsid.SimulatedRig(PoleCart()), 0.2, 0.1)
    assert "lower --rate" in said[0]


def test_a_pendulum_is_swung_up_with_the_fewest_iterations():
    track, rig = rtsid.Track({"theta": math.pi}), rtsid.SimulatedRig(Pendulum(), noise=0.001)
    result, _ = run(track, rig, 25, 1.15e-3, angles=["theta"])
    assert track.design.effort.iterations == 3
    assert np.cos(result.trace["theta"][-100:]).max() < -0.99


def test_in_real_time_no_new_controller_is_built_between_a_sample_and_its_command(monkeypatch):
    class Watched(rtsid.Track):
        stepping = False

        def step(self, sample):
            self.stepping = True
            command = super().step(sample)
            self.stepping = False
            return command

    def build(*arguments):
        built.append(track.stepping)
        construct(*arguments)

    built, construct, track = [], PredictiveController.__init__, Watched({"speed": 300})
    monkeypatch.setattr(PredictiveController, "__init__", build)
    run(track, rtsid.SimulatedRig(Motor(), noise=2), 12, 1e-5)
    assert track.summary()["designs"] >= 3
    assert not any(built)
