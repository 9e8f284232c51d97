"""Learning keeps to the near side of a set-point, and inside an output's range."""

import numpy as np
import pytest
from helpers.random_rigs import drive
from helpers.slow_rigs import SlowRig, learned
from helpers.tiers import slow_but_first

from rtsid import Excite, Track


@pytest.mark.parametrize("seed", slow_but_first(range(1000, 1012)))
def test_a_slow_rig_is_learned_and_held_without_passing_its_set_point(seed):
    rig = SlowRig(seed)
    result, _ = learned(rig)
    assert result.fault is None
    assert rig.stores == pytest.approx(rig.goals, rel=0.04)
    assert rig.overshoot() < 0.05


@pytest.mark.slow
def test_the_excitation_of_many_slow_rigs_stays_short_of_their_set_points():
    overshoots = []
    for seed in range(2000, 2060):
        rig = SlowRig(seed)
        drive(rig, Track(rig.setpoints), 10 * rig.lag_s)
        overshoots.append(rig.overshoot())
    assert max(overshoots) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3000, 3024))
def test_excite_keeps_a_slow_rig_inside_its_range(seed):
    rig = SlowRig(seed, ranged=True)
    drive(rig, Excite(), 25 * rig.lag_s)
    for signal, y in zip(rig.rig.outputs, rig.reading(np.transpose(rig.history)), strict=True):
        assert signal.low < y.min() < y.max() < signal.high
    assert rig.overshoot() > -0.6


@pytest.mark.slow
@pytest.mark.parametrize("gain", [0.35, 2.5])
def test_a_heater_that_changes_is_still_not_taken_past_a_new_set_point(gain):
    rig = SlowRig(6, ranged=False)
    rig.goals, lag_s = [0.28], rig.lag_s
    rig.script = lambda rig: setattr(rig, "gain", gain if rig.time_s > 8 * lag_s else 1)
    assert rig.run(Track({"y0": [(0, rig.reading(0.2)), (14 * lag_s, rig.reading(0.28))]}), 22).fault is None
    assert rig.stores == pytest.approx(rig.goals, rel=0.02)
    assert rig.overshoot(round(14 * lag_s / rig.rig.dt)) < 0.02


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
