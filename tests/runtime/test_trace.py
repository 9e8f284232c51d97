import math

import control
import numpy as np
import pytest
from helpers.boards import quick_models

import rtsid
from rtsid.runtime import trace
from rtsid.runtime.trace import Trace


def traced(seconds, **options):
    seen = []

    def ramp(sample):
        seen.append([sample.time_s, sample.y[0], sample.time_s * 20])
        return seen[-1][2]

    rig = rtsid.SimulatedRig(rtsid.plants.Motor(), noise=1)
    with quick_models():
        result = rtsid.run(rig, ramp, arm=True, seconds=seconds, clock=rtsid.SimulatedClock(), **options)
    return result, np.array(seen)


def test_the_trace_has_what_the_controller_saw_and_did_and_what_was_discerned():
    result, seen = traced(3, plant=rtsid.plants.Motor())
    frame = result.trace.to_pandas()
    assert list(frame) == ["speed", "pwm", "gain", "time_constant", "deadband"]
    assert frame.reset_index().to_numpy()[:, :3] == pytest.approx(seen)
    assert result.trace["gain"][-1] == result.model.parameters["gain"]
    assert result.trace.between(1, 2)["pwm"] == pytest.approx(seen[50:100, 2])
    with pytest.raises(KeyError, match='has "speed", "pwm"'):
        result.trace["sped"]


def test_a_long_run_keeps_its_newest_rows(monkeypatch):
    monkeypatch.setattr(trace, "MOST_BYTES", 5000)
    result, seen = traced(5)
    assert 150 < result.trace.dropped < 250
    assert result.trace.time_s == pytest.approx(seen[result.trace.dropped :, 0])


@pytest.mark.parametrize("damping", [0.25, 0.5, 1.5])
@pytest.mark.parametrize(("noise", "slack"), [(0, 0.02), (4, 0.15)])
def test_step_figures_are_those_of_python_control(damping, noise, slack):
    system, time_s = control.tf([25], [1, 10 * damping, 25]), np.arange(0, 8, 0.01)
    y = 500 - 200 * control.step_response(system, time_s).outputs + np.random.default_rng(0).normal(0, noise, 800)
    ours = Trace(np.arange(900) / 100, {"y": np.append(np.full(100, 500), y)}).step("y", 300, at_s=1)
    theirs = control.step_info(system, np.arange(0, 8, 0.001), SettlingTimeThreshold=0.05)
    assert (ours.rise_s, ours.settling_s) == pytest.approx((theirs["RiseTime"], theirs["SettlingTime"]), rel=slack)
    assert ours.overshoot == pytest.approx(theirs["Overshoot"] / 100, abs=slack / 6)
    assert abs(ours.steady_error) < 1


def test_a_signal_that_falls_short_never_rises_or_settles():
    time_s = np.arange(200) / 50
    step = Trace(time_s, {"y": 80 * (1 - np.exp(-5 * time_s))}).step("y", 100)
    assert step == pytest.approx((math.inf, 0, math.inf, -20), abs=0.01)
