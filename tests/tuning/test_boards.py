"""The lines that `tune` prints, typed into a plain version of each board, give the response that it promises."""

import re

import numpy as np
import pytest
from helpers.step_rigs import Lags, noisy, pulse
from scipy import signal
from simple_pid import PID

from rtsid.logs import fit
from rtsid.tuning.boards import BOARDS

HOT_END = Lags(4.3, (170, 10), 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its input is in percent."""
    folder, u = tmp_path_factory.mktemp("boards"), pulse(1500, 20, 330, 100) + pulse(1500, 600, 800, 100)
    table = np.column_stack([0.3 * np.arange(1500), u, noisy(22 + HOT_END.respond(u, 0.3), 0.03)])
    np.savetxt(folder / "log.csv", table, "%.6g", ",", header="time (s),power (%),temp", comments="")
    fit(folder / "log.csv", "temp", "power").model.save(folder / "model")
    return folder / "model"


def number(text, pattern, default=None):
    found = re.search(pattern + r"([-\d.e]+)", text)
    return float(found[1]) if found else default


def three(text, before):
    return map(float, re.search(before + r"([^,]+), ([^,]+), ([^,]+),", text).groups())


def arduino(text, dt, y):
    (kp, ki, kd), on_error, total = three(text, "&Setpoint, "), "P_ON_E" in text, 0.0
    u, pace = 0.0, number(text, r"\+= ", 1)
    while True:
        last, y = y, y + pace * ((yield u) - y)
        total = np.clip(total + ki * dt * (200 - y) - (not on_error) * kp * (y - last), 0, 100)
        u = np.clip(on_error * kp * (200 - y) + total - kd * (y - last) / dt, 0, 100)


def simple_pid(text, dt, y):
    pid, u, pace = eval(re.search(r"PID\(.*\)", text)[0], {"PID": PID}), 0.0, number(text, r"\+= ", 1)
    pid.setpoint = 200
    while True:
        y += pace * ((yield u) - y)
        u = pid(y, dt=dt)


def klipper(text, dt, y):
    kp, ki, kd = (number(text, f"pid_K{term}: ") / 255 for term in "pid")
    smooth, slope, area, duty = number(text, "smooth_time: "), 0.0, 0.0, 0.0
    while True:
        last, y = y, (yield 100 * duty)
        slope = (slope * (smooth - dt) + y - last) / smooth
        grown = np.clip(area + (200 - y) * dt, 0, 1 / ki)
        duty = np.clip(wanted := kp * (200 - y) + ki * grown - kd * slope, 0, 1)
        area = grown if duty == wanted else area


def marlin(text, dt, y):
    kp, ki, kd = (number(text, f"M301.* {term}") for term in "PID")
    total = damping = power = 0.0
    while True:
        last, y = y, (yield power / 2.55)
        if abs(200 - y) > 10:
            total, damping, power = 0.0, 0.0, 255 * (y < 200)
            continue
        total, damping = np.clip(total + ki * dt * (200 - y), 0, 255), 0.95 * damping + 0.05 * kd * (last - y) / dt
        power = np.clip(kp * (200 - y) + total + damping, 0, 255)


def esphome(text, dt, y):
    kp, ki, kd = (number(text, f"k{term}: ") for term in "pid")
    slopes, total, level = [0.0] * int(number(text, "samples: ")), 0.0, 0.0
    while True:
        last, y = y, (yield 100 * np.clip(level, 0, 1))
        slopes = [*slopes[1:], (last - y) / dt]
        total = np.clip(total + ki * dt * (200 - y), number(text, "min_integral: "), number(text, "max_integral: "))
        level = kp * (200 - y) + total + kd * np.mean(slopes)


def wpilib(text, dt, y):
    (kp, ki, kd), total, error, u = three(text, r"PIDController\("), 0.0, 0.0, 0.0
    pace = number(text, r"\+= ", 1)
    while True:
        y += pace * ((yield u) - y)
        last, error = error, 200 - y
        total = np.clip(total + ki * dt * error, 0, 100)
        u = np.clip(kp * error + total + kd * (error - last) / dt, 0, 100)


def heat_up(board, text, dt, seconds):
    """From 22 to 200 on the true rig, as a share of that step."""
    top, bottom = HOT_END.polynomials(dt)
    state, readings = np.zeros(len(top) - 2), [22.0]
    next(controller := board(text, dt, 22.0))
    for _ in range(round(seconds / dt)):
        (y,), state = signal.lfilter(top[1:], bottom, [controller.send(readings[-1])], zi=state)
        readings.append(22 + y)
    return dt * np.arange(len(readings)), (np.array(readings) - 22) / 178


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "flags"),
    [
        (arduino, ["--on-error"]),
        (arduino, ["--on-measurement", "--sample-time", 1]),
        (simple_pid, []),
        (klipper, []),
        (marlin, []),
        (esphome, ["--sample-time", 0.5]),
        (wpilib, ["--sample-time", 0.1]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_the_printed_lines_give_the_promised_heat_up(cli, model, board, flags):
    call = ("tune", model, "--board", board.__name__.replace("_", "-"), "--setpoint", 200, "--from", 22, *flags)
    text, answer = cli(*call).out, cli(*call, "--json").json
    promised = answer["suggested"]
    time_s, step = heat_up(board, text, answer["sample_time_ms"] / 1000, 300)
    assert step == pytest.approx(np.interp(time_s, promised["time_s"], promised["step"]), abs=0.01)
    assert promised["overshoot"] < 0.1
    assert promised["response_time_s"] < 250
    assert promised["gains"]["on_measurement"] == ("--on-measurement" in flags)
    assert HOT_END.peak_sensitivity(answer) < 2


@pytest.mark.slow
def test_present_gains_are_in_the_units_of_the_board(cli, model):
    present = cli("tune", model, "--board", "klipper", "--gains", "25.5,1.02,102", "--json").json["present"]
    assert list(present["gains"].values()) == pytest.approx([10, 0.4, 40, False, 1])


@pytest.mark.slow
def test_full_power_is_asked_for_where_the_log_leaves_it_open(desk):
    desk.fit(1, noisy(HOT_END.respond(u := pulse(500, 9, level=100), 1), 0.1), u)
    assert "--limits 0:255" in desk.cli("tune", desk.model, "--board", "klipper").err
    suggested = desk.tune("--board", "klipper", "--limits", "0:255")["suggested"]
    assert suggested["board_gains"] == pytest.approx(suggested["gains"])


def test_the_command_offers_every_board(cli):
    assert "|".join(BOARDS) in "".join(cli("tune", "--help").out.split())
