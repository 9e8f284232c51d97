import numpy as np
import pytest
from helpers.balancing import balance, mujoco_simulator
from helpers.own_plants import CELL, cell, discharge, lag, measure, steps
from scipy.optimize import least_squares

from rtsid.logs import physical
from rtsid.logs.fitting import fit
from rtsid.logs.samples import read_samples
from rtsid.plants import Cart, Motor, PoleCart

MOTOR, PWM = Motor(), steps(2000, 30, 255)


@pytest.fixture
def log(tmp_path):
    def write(plant, y, u):
        table, path = np.column_stack([plant.dt * np.arange(len(y)), y, u]), tmp_path / "log.csv"
        np.savetxt(path, table, delimiter=",", header=",".join(["time", *plant.measured, *plant.inputs]), comments="")
        return path

    return write


@pytest.fixture
def fitted(log):
    """The estimates and the notes, without the time that a learned model takes."""

    def run(plant, y, u):
        y, u = (np.reshape(part, (len(y), -1)) for part in (y, u))
        samples = read_samples(log(plant, y, u), plant.measured, list(plant.inputs), dt=plant.dt)
        physics = physical.PhysicalFit(plant, None, None, samples, len(y))
        for row in range(0, len(y), 500):
            physics.observe(False, row, y[row : row + 500], u[row : row + 500])
        estimates = physics.estimates()
        return estimates, " ".join(physics.notes(estimates))

    return run


def values(estimates):
    return {name: estimate["value"] for name, estimate in estimates.items()}


@pytest.mark.slow
def test_a_load_at_the_end_and_wild_readings_do_not_move_the_fit(log):
    y = measure(MOTOR, PWM - 30 * (np.arange(2000) > 1940), 3)
    y[::173] = 1023
    result = fit(log(MOTOR, y, PWM), plant=MOTOR)
    assert result.model.parameters == pytest.approx(MOTOR.nominal, rel=0.01)
    assert result.model.discerned["deadband"]["last"] == pytest.approx(result.history["deadband"][-1, 1])
    assert "correlation 0.9" in "\n".join(result.describe())


def test_it_agrees_with_least_squares_on_the_simulation(fitted):
    y = measure(MOTOR, PWM, 5)
    oracle = least_squares(lambda p: (MOTOR.simulate([0], PWM, p) - y)[:, 0], [3, 0.3, 10])
    covariance = 25 * np.linalg.inv(oracle.jac.T @ oracle.jac)
    best, (estimates, notes) = np.sqrt(covariance.diagonal()), fitted(MOTOR, y, PWM)
    assert np.all(np.abs(list(values(estimates).values()) - oracle.x) < best) and not notes
    assert [estimate["deviation"] for estimate in estimates.values()] == pytest.approx(1.15 * best, rel=0.3)
    assert estimates["gain"]["correlations"]["deadband"] == pytest.approx(covariance[0, 2] / best[0] / best[2], abs=0.1)


@pytest.mark.slow
def test_the_intervals_hold_with_a_disturbance_and_slow_noise(fitted):
    held, plant = [], lag()
    for seed in range(15):
        u, gusts, bias = (
            steps(1000, -size, size, hold, seed + 99 * hold) for size, hold in ((1, 25), (0.05, 2), (0.02, 10))
        )
        y = measure(plant, u + gusts, 0.005, [2, 0.3], seed=seed) + bias[:, None]
        intervals = [estimate["interval"] for estimate in fitted(plant, y, u)[0].values()]
        held += [low < truth < high < 1.1 * low for (low, high), truth in zip(intervals, (2, 0.3), strict=True)]
    assert np.mean(held) > 0.85


def test_an_unstable_rig_in_closed_loop_on_another_simulator(fitted):
    y, u, _ = balance([(0.8, 0.6)], 1500, simulator=mujoco_simulator)
    assert values(fitted(PoleCart(), y, u)[0]) == pytest.approx({"mass": 0.8, "length": 0.6}, rel=0.02)


def test_an_output_equation(fitted):
    assert values(fitted(cell(), *discharge())[0]) == pytest.approx(CELL, rel=0.01)


def test_a_slow_sensor_whose_reading_is_repeated(fitted):
    plant, u = Cart(measured=["theta", "x"]), steps(1500, -3, 3, 3)
    y = measure(plant, u, 0.002)
    y[:, 1] = y[::5, 1].repeat(5)
    assert values(fitted(plant, y, u)[0]) == pytest.approx(plant.nominal, rel=0.005)


def test_a_parameter_that_drifts_is_pointed_out_and_can_be_declared(fitted):
    u = steps(2000, -1, 1)
    y = measure(lag(), np.linspace(1, 1.5, 2000) * u, 0.01, [2, 0.3])
    assert '"gain" was fitted as a constant' in fitted(lag(), y, u)[1]
    estimates, notes = fitted(lag(drifting=["gain"]), y, u)
    assert values(estimates) == pytest.approx({"gain": 3, "tau": 0.3}, rel=0.015) and not notes


def test_what_the_log_cannot_tell_is_said(fitted):
    u = np.tile(np.repeat([0.0, 255], 50), 10)
    estimates = fitted(MOTOR, measure(MOTOR, u, 2), u)[0]
    assert [name for name, estimate in estimates.items() if estimate["cannot_tell"]] == ["gain", "deadband"]


def test_a_very_long_log_is_fitted_in_stretches(fitted, monkeypatch):
    monkeypatch.setattr(physical, "_MOST_FITTED", 8000)
    u = steps(30_000, 0, 255)
    estimates, notes = fitted(MOTOR, measure(MOTOR, u, 3), u)
    assert values(estimates) == pytest.approx(MOTOR.nominal, rel=0.005) and "8,000 rows" in notes
