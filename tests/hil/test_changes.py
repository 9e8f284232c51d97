"""`check` names what was changed in a plant's own equations, of which the model knows nothing."""

import numpy as np
import pandas as pd
import pytest

import rtsid
from rtsid.plants import Motor, Pendulum


def log(seed=1, delay=0, noise=3, low=0, high=255, **parameters):
    random = np.random.default_rng(seed)
    pwm = random.uniform(low, high, 60).repeat(25)
    speed = Motor(delay=delay).simulate([0], pwm, parameters)[:, 0] + random.normal(0, noise, len(pwm))
    return pd.DataFrame({"time": 0.02 * np.arange(len(pwm)), "pwm": pwm, "speed": speed})


def assert_named(verdict, truth):
    assert {change.kind for change in verdict.changes} == set(truth), verdict.describe()
    for change in verdict.changes:
        assert truth[change.kind] in change.size, change
        assert change.size.high - change.size.low < 0.3 * abs(truth[change.kind])


@pytest.mark.parametrize(
    ("changed", "truth"),
    [
        ({"gain": 3.2}, {"gain": 0.8}),
        ({"time_constant": 0.3}, {"lag": 1.5}),
        ({"time_constant": 0.12}, {"lag": 0.6}),
        ({"delay": 3}, {"delay": 0.06}),
        ({"deadband": 40}, {"friction": 20}),
        ({"noise": 9}, {"noise": 3}),
        ({"gain": 2, "time_constant": 0.4, "delay": 10}, {"gain": 0.5, "lag": 2, "delay": 0.2}),
    ],
    ids=str,
)
def test_the_change_is_named_with_an_interval_that_holds_it(motor, changed, truth):
    verdict = rtsid.check(motor, log(**changed))
    assert not verdict.ok and "another way" not in str(verdict.describe())
    assert_named(verdict, truth)


@pytest.mark.parametrize("seed", range(8))
def test_nothing_is_named_in_a_rig_that_has_not_changed(motor, seed):
    verdict = rtsid.check(motor, log(seed)[: 1500 if seed % 2 else 150])
    assert verdict.ok and not verdict.changes


def test_a_weaker_motor_has_not_lost_friction_because_its_model_never_saw_the_deadband():
    model = rtsid.logs.fit(log(0, low=70, high=190), ["speed"], ["pwm"]).model
    assert_named(rtsid.check(model, log(low=70, high=190, gain=2.4)), {"gain": 0.6})


def test_two_saved_models_are_compared(motor_file, cli, tmp_path):
    rtsid.logs.fit(log(time_constant=0.3), ["speed"], ["pwm"]).model.save(tmp_path / "newer")
    outcome = cli("check", motor_file, tmp_path / "newer", "--json")
    (change,) = outcome.json["changes"]
    assert (outcome.status, change["kind"]) == (1, "lag") and change["low"] < 1.5 < change["high"]
    assert outcome.err.endswith("What has changed: lag.\n")
    assert cli("check", motor_file, motor_file).out.endswith("The model still fits.\n")


def test_the_input_that_changed_is_named():
    def two(share, seed):
        random = np.random.default_rng(seed)
        left, right = random.uniform(0, 120, (2, 60)).repeat(25, axis=1)
        speed = Motor().simulate([0], left + share * np.roll(right, 9), {"deadband": 0})[:, 0]
        columns = {"left": left, "right": np.roll(right, 9), "speed": speed + random.normal(0, 2, 1500)}
        return pd.DataFrame({"time": 0.02 * np.arange(1500), **columns})

    (change,) = rtsid.check(rtsid.logs.fit(two(1, 0), ["speed"], ["left", "right"]).model, two(0.7, 1)).changes
    assert (change.kind, change.signal) == ("gain", "right") and 0.7 in change.size


def test_a_change_of_another_kind_is_said_to_be_one():
    def swings(friction):
        random = np.random.default_rng(0)
        torque = random.uniform(-0.2, 0.2, 70).repeat(15)
        theta = Pendulum().simulate([0, 0], torque, {"friction": friction})[:, 0] + random.normal(0, 0.003, 1050)
        return pd.DataFrame({"time": 0.02 * np.arange(1050), "torque": torque, "theta": theta})

    verdict = rtsid.check(rtsid.logs.fit(swings(0.5), ["theta"], ["torque"], angles=["theta"]).model, swings(2))
    assert "has changed in another way" in verdict.describe()[-1]
    assert "noise" not in [change.kind for change in verdict.changes]


@pytest.mark.parametrize("rows", [3, 20])
def test_a_few_rows_of_a_rig_at_rest_name_nothing(motor, rows):
    assert not rtsid.check(motor, log(high=0)[:rows]).changes
