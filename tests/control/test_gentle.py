"""Learning keeps to the near side of a set-point, and inside an output's range."""

import numpy as np
import pytest
from random_rigs import Bench, drive, motor
from slow_rigs import SlowRig, learned

from rtsid import Excite, RigError, Track


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_a_slow_rig_is_learned_and_held_without_passing_its_set_point(seed):
    rig = SlowRig(seed)
    result, _ = learned(rig)
    assert result.fault is None
    assert rig.stores == pytest.approx(rig.goals, rel=0.04)
    assert rig.overshoot() < 0.05


def test_the_excitation_of_many_slow_rigs_stays_short_of_their_set_points():
    overshoots = []
    for seed in range(2000, 2060):
        rig = SlowRig(seed)
        drive(rig, Track(rig.setpoints), 10 * rig.lag_s)
        overshoots.append(rig.overshoot())
    assert -0.15 < np.median(overshoots) < 0
    assert np.percentile(overshoots, 90) < 0.04


@pytest.mark.parametrize("seed", range(3000, 3024))
def test_excite_keeps_a_slow_rig_inside_its_range(seed):
    rig = SlowRig(seed, ranged=True)
    drive(rig, Excite(), 25 * rig.lag_s)
    for signal, y in zip(rig.rig.outputs, rig.reading(np.transpose(rig.history)), strict=True):
        assert signal.low < y.min() < y.max() < signal.high
    assert rig.overshoot() > -0.6


@pytest.mark.parametrize("gain", [0.35, 2.5])
def test_a_heater_that_changes_is_learned_again_from_below(gain):
    rig, since = SlowRig(6, ranged=False), []
    rig.goals = [0.25]
    track = Track({"y0": rig.reading(0.25)})

    def script(rig):
        if track.status.startswith("holding"):
            rig.gain = gain
        if rig.gain != 1 and track.status.startswith("learning") and not since:
            since.append(len(rig.history))

    rig.script = script
    assert rig.run(track, 50).fault is None
    assert track.summary()["designs"] == 2
    assert rig.overshoot(since[0]) < 0.02


def test_a_heater_that_is_warm_at_the_start_is_not_taken_past_its_set_point():
    rig = SlowRig(6, ranged=False)
    rig.warm_to(0.9 * rig.goals[0])
    assert learned(rig)[0].fault is None
    assert rig.overshoot() < 0.03
    assert rig.stores == pytest.approx(rig.goals, rel=0.02)


@pytest.mark.parametrize("kind", ["heater", "kettle", "cooler", "tank"])
def test_a_sensor_that_is_reversed_from_the_start_gets_one_small_push(kind):
    rig = SlowRig(1, kind, ranged=False)
    rig.polarity = -1
    said = drive(rig, Track(rig.setpoints), 10 * rig.lag_s)
    assert "reversed" in said[-1]
    assert np.max(rig.commands) < 50
    assert rig.overshoot() < -0.5
    assert not np.any(rig.commands[len(rig.commands) // 3 :])


def test_full_power_is_not_kept_on_for_a_sensor_that_has_stopped_answering():
    def fail(bench):
        if bench.time_s > 5:
            bench.gain = 0

    bench = Bench(motor(), script=fail)
    with pytest.raises(RigError, match="Check that the sensor is in place"):
        drive(bench, Track({"speed": 300}), 30)
    assert np.count_nonzero(np.array(bench.commands) == 255) < 2 * 50
