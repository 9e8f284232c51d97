"""Set-points that the safe values hold, and safe values that lie outside an input's limits."""

import numpy as np
import pytest
from helpers.random_rigs import Bench, drive, events, motor, servo
from helpers.slow_rigs import SlowRig

import rtsid
from rtsid import Excite, Rig, Track, Waveform


def run(bench, controller, seconds):
    """The times, the first output and the first command."""
    assert rtsid.run(bench, controller, arm=True, seconds=seconds, clock=rtsid.SimulatedClock()).fault is None
    y, u = np.array(bench.outputs)[:, 0], np.array(bench.commands)[:, 0]
    return np.arange(len(y)) * bench.rig.dt, y, u


@pytest.mark.slow
@pytest.mark.parametrize("drive", ["pwm=0:255", "pwm=-255:255", "pwm=60:255:0"])
@pytest.mark.parametrize("stop_s", [1.5, 3.9, 20], ids=["in the survey", "in the excitation", "holding"])
def test_a_motor_that_is_told_to_stop_stays_stopped_and_starts_cleanly(drive, stop_s):
    t, y, u = run(Bench(motor(drive=drive)), Track({"speed": f"400/0@{stop_s}/300@50"}), 70)
    assert not u[(t > stop_s + 3) & (t < 50)].any()
    assert y[t > 50].max() < 1.06 * 300
    assert y[-100:].mean() == pytest.approx(300, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("truth", [motor(), servo()], ids=["speed", "position"])
def test_a_rig_that_starts_at_its_set_point_is_left_alone_until_that_moves(truth):
    ((name, goal),) = truth.setpoints.items()
    t, y, u = run(Bench(truth), Track({name: f"0/{goal}@20"}), 50)
    assert not u[t < 20].any()
    assert y[-100:].mean() == pytest.approx(goal, rel=0.02)


@pytest.mark.slow
def test_a_position_that_a_load_pushes_from_its_rest_is_brought_back():
    _, y, _ = run(Bench(servo(), script=events((40, "load", 30))), Track({"position": "2000/0@25"}), 50)
    assert abs(y[-100:]).max() < 10


@pytest.mark.slow
def test_a_spike_does_not_start_a_stopped_motor():
    class Spiking(Bench):
        def read(self):
            (reading,) = super().read()
            return [rtsid.Reading([-200.0]) if self.time_s > 22 and len(self.outputs) % 100 < 3 else reading]

    t, _, u = run(Spiking(motor()), Track({"speed": "400/0@20"}), 40)
    assert not u[t > 20.1].any()


def test_a_saved_model_leaves_a_motor_at_rest_too():
    model = rtsid.run(Bench(motor()), Excite(), arm=True, seconds=25, clock=rtsid.SimulatedClock()).model
    t, y, u = run(Bench(motor()), Track({"speed": "0/300@20/0@25"}, model=model), 45)
    assert not u[(t < 20) | (t > 25.1)].any()
    assert y[(t > 23) & (t < 25)].mean() == pytest.approx(300, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("first", [False, True], ids=["later", "first"])
@pytest.mark.parametrize("share", [0, -0.1], ids=["ambient", "below ambient"])
def test_a_heater_rests_at_ambient_or_less_and_then_heats_without_overshoot(share, first):
    rig = SlowRig(6, ranged=False)
    goal, cold, lag = rig.setpoints["y0"], rig.reading(share), rig.lag_s
    track = Track({"y0": [(0, cold if first else goal), (14 * lag, cold), (24 * lag, goal)]})
    assert rig.run(track, 38).fault is None
    t = np.arange(len(rig.commands)) * rig.rig.dt / lag
    assert not np.array(rig.commands)[(t > (1 if first else 14.1)) & (t < 24)].any()
    assert rig.overshoot() < 0.02
    assert rig.stores == pytest.approx(rig.goals, rel=0.02)


@pytest.mark.slow
def test_a_heater_rests_while_something_else_keeps_it_too_warm():
    rig = SlowRig(6, ranged=False)
    rig.script = lambda rig: setattr(rig, "load", -1.5 * rig.goals[0] * (14 < rig.time_s / rig.lag_s < 30))
    assert rig.run(Track(rig.setpoints), 40).fault is None
    t = np.arange(len(rig.commands)) * rig.rig.dt / rig.lag_s
    assert not np.array(rig.commands)[(t > 17) & (t < 30)].any()
    assert rig.stores == pytest.approx(rig.goals, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("first", [False, True], ids=["later", "first"])
def test_one_of_two_heaters_rests_while_the_other_holds(first):
    rig = SlowRig(11, ranged=False)
    goal, lag = rig.setpoints["y1"], rig.lag_s
    schedule = [(0, rig.ambient if first else goal), (16 * lag, rig.ambient), (28 * lag, goal)]
    assert rig.run(Track(rig.setpoints | {"y1": schedule}), 48).fault is None
    t = np.arange(len(rig.commands)) * rig.rig.dt / lag
    assert not np.array(rig.commands)[(t > (6 if first else 16.1)) & (t < 28), 1].any()
    assert np.array(rig.history)[(t > 25) & (t < 28), 0] == pytest.approx(rig.goals[0], rel=0.02)
    assert rig.stores == pytest.approx(rig.goals, rel=0.02)
    assert rig.overshoot() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("goal", [0.04, 0.4], ids=["less than the lower limit holds", "more"])
@pytest.mark.parametrize("limits", ["60:255:0", "1100:2000:1000"])
def test_a_heater_whose_safe_value_is_outside_its_limits_is_held(limits, goal):
    rig = SlowRig(7, "heater", ranged=False, drive=limits)
    rig.goals = [goal]
    assert rig.run(Track({"y0": rig.reading(goal)}), 20).fault is None
    assert np.mean(rig.history[-200:]) == pytest.approx(goal, rel=0.03)
    assert rig.overshoot() < 0.1


@pytest.mark.parametrize("controller", [Excite, lambda: Track({"speed": 300})], ids=["Excite", "Track"])
def test_no_command_lies_between_the_safe_value_and_the_limits(controller):
    bench = Bench(motor(drive="pwm=60:255:0"))
    drive(bench, controller(), 20)
    u = np.array(bench.commands)
    assert ((u == 0) | (u >= 60)).all()
    assert u[u > 0][0] < 70
    assert len(np.unique(u)) > 10


@pytest.mark.parametrize(
    "overlay", [Excite, lambda inner: Waveform("prbs", hold_s=0.02, controller=inner)], ids=["dither", "prbs"]
)
def test_nothing_is_added_to_a_command_that_switches_off(overlay):
    bench = Bench(motor(drive="pwm=60:255:0"))
    t, _, u = run(bench, overlay(lambda sample: 150 * (sample.time_s < 2)), 4)
    assert u[(t > 0.1) & (t < 2)].std() > 0
    assert not u[t > 2.1].any()


@pytest.mark.parametrize(
    ("options", "levels"),
    [({"shape": "step", "bias": 0}, {0, 108.75}), ({"shape": "prbs", "bias": 50, "amplitude": 50}, {0, 100})],
)
def test_a_waveform_of_two_levels_may_start_from_off(options, levels):
    assert set(run(Bench(motor(drive="pwm=60:255:0")), Waveform(**options), 6)[2]) == levels


def test_a_waveform_that_would_pass_through_the_gap_is_refused():
    with pytest.raises(rtsid.InputError, match="60:255"):
        Waveform("chirp", bias=50, amplitude=50).start(Rig(["speed"], ["pwm=60:255:0"]), print)
