"""Logs of a board's own PID, which must never be learned as the rig."""

import numpy as np
import pytest
from helpers import closed_loops
from helpers.step_rigs import Lags
from scipy import signal

from rtsid.identify.gain_sign import find_controller
from rtsid.identify.samples import Samples

HEATER, SERVO = Lags(0.6, (110, 12), 3), Lags(0.1, (8,), integrators=1)


def under_pid(rig, gains, setpoints, quantum, noise=0.0, load=0.0, low=0):
    """The readings and the inputs, at a sample time of 1."""
    random, (top, bottom), (kp, ki, kd) = np.random.default_rng(0), rig.polynomials(1), gains
    loads = signal.lfilter([0.2 * load], [1, -0.98], random.normal(size=len(setpoints)))
    state, total, last, rows = np.zeros(len(top) - 1), 0.0, 0.0, []
    for setpoint, push in zip(setpoints, loads, strict=True):
        y = round((state[0] + noise * random.normal()) / quantum) * quantum
        total = np.clip(total + ki * (setpoint - y), low, 255)
        u, last = np.clip(kp * (setpoint - y) + total - kd * (y - last), low, 255), y
        rows.append((y, round(u, 2)))
        state = signal.lfilter(top, bottom, [u + push], zi=state)[1]
    return np.transpose(rows)


HOLDING = {
    "PD": (HEATER, (8, 0, 20), np.full(2000, 80), 0.0625, 0.05, 5),
    "PID": (HEATER, (8, 0.1, 40), np.full(2000, 80), 0.0625, 0.05, 5),
    "coarse": (SERVO, (0.8, 0, 2), np.full(2000, 400), 4, 0, 6, -255),
}


@pytest.mark.slow
@pytest.mark.parametrize("shift", [-1, 0, 1], ids=["next input", "own input", "last input"])
@pytest.mark.parametrize("loop", HOLDING)
def test_a_loop_that_only_holds_gives_no_gains_and_asks_for_dither(desk, loop, shift):
    y, u = under_pid(*HOLDING[loop])
    model = desk.fit(1, y[1000:-1], u[1000 - shift : 1999 - shift])
    assert not model.trust.ok
    assert "dither" in model.trust.reasons[0]
    assert desk.cli("tune", desk.model).status == 2


@pytest.mark.slow
@pytest.mark.parametrize("loop", HOLDING)
def test_nor_does_it_with_most_readings_missing(desk, loop):
    rig, gains, setpoints, quantum, *others = HOLDING[loop]
    y, u = under_pid(rig, gains, setpoints, max(quantum, 0.25), *others)
    y[np.random.default_rng(1).random(2000) < 0.7] = np.nan
    assert not desk.fit(1, y[1000:], u[1000:]).trust.ok
    assert desk.cli("tune", desk.model).status == 2


@pytest.mark.slow
@pytest.mark.parametrize("lost", [0, 0.7])
def test_one_start_up_under_a_pid_gives_the_rig(desk, lost):
    y, u = under_pid(HEATER, (8, 0.1, 0), np.full(900, 80), 0.0625, 0.05, 2)
    model = desk.fit(1, np.where(np.random.default_rng(1).random(900) < lost, np.nan, y), u)
    assert [model.dt, model.gains["y", "u"].value] == pytest.approx([1, 0.6], rel=0.1)
    assert HEATER.peak_sensitivity(desk.tune()) < 2
    assert "--inputs-before" not in desk.said.out


@pytest.mark.slow
def test_a_pid_that_answers_a_row_late_is_pointed_out(desk):
    y, u = under_pid(HEATER, (8, 0.1, 0), np.repeat([-5, 80, 50, 100], [20, 300, 300, 300]), 0.0625, 0.05)
    late = desk.fit(1, y[1:], u[:-1])
    assert "--inputs-before" in desk.said.out
    assert HEATER.peak_sensitivity(desk.tune()) < 2.2
    right = desk.fit_again("--inputs", "u", "--inputs-before")
    ratio = np.divide(*(model.linearize().frequency_response([0.1 / (2 * np.pi)]) for model in (late, right)))
    assert np.angle(ratio).item() / 0.1 == pytest.approx(1, abs=0.3)
    assert "--inputs-before" not in desk.said.out


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("rig", closed_loops.RIGS)
def test_smooth_dither_does_not_feign_the_other_sign(rig, sign):
    for load in closed_loops.LOADS:
        u, y = closed_loops.record(rig, "noise", load).train[0]
        assert find_controller(Samples.of_one_loop([(u[:, 0], sign * y[:, 0])])) in (None, (sign, 0))


@pytest.mark.parametrize("hold", [1, 30])
def test_a_reversed_rig_without_noise_is_not_taken_for_a_pid(desk, hold):
    u = np.repeat(np.random.default_rng(0).integers(0, 5, 900 // hold), hold)
    model = desk.fit(1, Lags(-2, (5,)).respond(u, 1), u)
    assert model.trust.ok
    assert model.gains["y", "u"].value == pytest.approx(-2, rel=0.01)
