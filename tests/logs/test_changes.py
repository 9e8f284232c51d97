"""`check` names what was changed in a plant's own equations, of which the model knows nothing."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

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


@pytest.mark.slow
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


@pytest.mark.slow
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


def spring(seed=1, damping=0.1, speed=8, second=0):
    """A mass on a spring, from SciPy. `second` is the share of another resonance."""
    random, time = np.random.default_rng(seed), 0.02 * np.arange(1200)
    force = random.uniform(-1, 1, 60).repeat(20)
    modes = [signal.lsim(([w**2], [1, 2 * damping * w, w**2]), force, time, interp=False)[1] for w in (speed, 30)]
    return pd.DataFrame(
        {"time": time, "force": force, "x": [1, second] @ np.array(modes) + random.normal(0, 0.01, 1200)}
    )


@pytest.fixture(scope="module")
def sprung():
    return rtsid.logs.fit(spring(0), ["x"], ["force"]).model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changed", "truth"),
    [
        ({}, {}),
        ({"damping": 0.3}, {"damping": 3}),
        ({"damping": 0.05}, {"damping": 0.5}),
        ({"damping": 0.2, "speed": 6.4}, {"damping": 2, "lag": 1.25}),
    ],
    ids=str,
)
def test_damping_is_named(sprung, changed, truth):
    assert_named(rtsid.check(sprung, spring(**changed)), truth)


@pytest.mark.slow
def test_damping_is_named_in_a_pendulum_whether_it_is_driven_or_swings_freely():
    def swings(friction, push):
        random = np.random.default_rng(0)
        torque = random.uniform(-push, push, 70).repeat(15)
        theta = Pendulum().simulate([0.4 * (not push), 0], torque, {"friction": friction})[:, 0]
        columns = {"torque": torque, "theta": theta + random.normal(0, 0.003, 1050)}
        return pd.DataFrame({"time": 0.02 * np.arange(1050), **columns})

    for friction, push, inputs in [(0.5, 0.2, ["torque"]), (0.15, 0, [])]:
        model = rtsid.logs.fit(swings(friction, push), ["theta"], inputs, angles=["theta"]).model
        (change,) = rtsid.check(model, swings(3 * friction, push)).changes
        assert (change.kind, change.size.value) == ("damping", pytest.approx(3, rel=0.15))


def test_a_change_of_another_kind_is_said_to_be_one(sprung):
    verdict = rtsid.check(sprung, spring(second=0.3))
    assert "has changed in another way" in verdict.describe()[-1]
    assert "noise" not in [change.kind for change in verdict.changes]


def oven(seed, gain=2, room=20):
    """One step, whose log ends early, with bursts of wild readings."""
    random, time = np.random.default_rng(seed), np.arange(600.0)
    heat = room + signal.lsim(([gain], np.polymul([400, 1], [25, 1])), np.full(600, 50), time)[1]
    heat[random.choice(200, 6) * 3 + np.arange(3)[:, None]] += 30
    return pd.DataFrame({"time": time, "power": 50, "heat": heat + random.normal(0, 0.2, 600)})


@pytest.mark.slow
def test_a_model_of_one_step_is_checked_as_it_was_fitted_from_rest_and_without_wild_readings():
    model = rtsid.logs.fit(oven(0), ["heat"], ["power"]).model
    for same in (oven(0), oven(1), oven(2, room=26)):
        verdict = rtsid.check(model, same)
        assert (verdict.ok, verdict.changes, "18 wild readings" in verdict.notes[-1]) == (True, (), True)
    assert not (verdict := rtsid.check(model, oven(3, gain=1.6))).ok
    assert [(change.kind, 0.8 in change.size) for change in verdict.changes] == [("gain", True)]


@pytest.mark.slow
def test_a_real_heater_fits_its_model_on_other_days(data):
    model = rtsid.logs.fit(data / "tclab/train.csv", ["T1"], ["Q1"]).model
    verdict = rtsid.check(model, data / "tclab/test.csv")
    assert (verdict.ok, verdict.changes) == (True, ())


@pytest.mark.parametrize("rows", [3, 20])
def test_a_few_rows_of_a_rig_at_rest_name_nothing(motor, rows):
    assert not rtsid.check(motor, log(high=0)[:rows]).changes
