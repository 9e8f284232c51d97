"""Exported controllers, compiled, in closed loop with rigs that they know only from a log."""

import math
from dataclasses import replace

import numpy as np
import pytest
from helpers.curved_rigs import LAPS, curved_rig
from helpers.exported_controllers import (
    BAD_READING,
    BAD_SETPOINT,
    NOT_STARTED,
    RUNNING,
    Compiled,
    curved_model,
    exported,
    stepped,
)
from helpers.headers import SANITIZED, STRICT, Workshop, run
from helpers.random_rigs import Bench, motor, random_rig
from helpers.tiers import slow_but_first

from rtsid import InputError, Rig
from rtsid.control.mpc.design import Task
from rtsid.export.board.equations import Curve, Equations
from rtsid.export.board.law import RunningLaw
from rtsid.export.board.request import ControllerRequest
from rtsid.export.board.source import ControllerSource


@pytest.fixture(scope="module")
def model():
    return stepped(Bench(motor()), hold=25)


@pytest.fixture(scope="module")
def source(model):
    return exported(model, motor("speed=-50:900").rig, [300])


@pytest.fixture
def board(source, tmp_path):
    board = Compiled(source, tmp_path)
    board.start()
    return board


@pytest.mark.slow
def test_steps_end_without_overshoot_or_offset(board):
    bench, last = Bench(motor(), seed=1), 0
    for goal in (300, 450, 40, 80):
        errors = (board.hold(bench, [goal], 150) - goal) * np.sign(goal - last)
        assert errors.max() < 5
        assert abs(errors[60:].mean()) < 1.5
        last = goal


@pytest.mark.parametrize(("name", "value"), [("load", -40), ("gain", 0.65), ("gain", 1.6)])
def test_a_load_or_another_gain_is_made_up_for(board, name, value):
    board.hold(bench := Bench(motor(), seed=1), [300], 100)
    setattr(bench, name, value)
    assert np.abs(board.hold(bench, [300], 200)[80:] - 300).max() < 7


def test_a_long_saturation_does_not_wind_it_up(board):
    bench = Bench(motor(), seed=1)
    bench.load = -100
    board.hold(bench, [500], 1000)
    assert np.min(bench.commands[-900:]) == np.max(bench.commands) == 255
    speeds = board.hold(bench, [200], 100)
    assert bench.commands[-99] < 200
    assert speeds.min() > 193
    assert speeds[30:].max() < 207


def test_a_ramp_is_followed_without_lag(board):
    board.hold(bench := Bench(motor(), seed=1), [100], 100)
    errors = [board.hold(bench, [goal], 1) - goal for goal in range(100, 400, 3)]
    assert abs(np.mean(errors[30:])) < 3


@pytest.mark.slow
def test_two_coupled_loops_step_apart(tmp_path):
    truth = random_rig(5)
    source = exported(stepped(Bench(truth), truth.time_scale_s / truth.rig.dt * 2), truth.rig, truth.setpoint)
    board, bench, samples = Compiled(source, tmp_path), Bench(truth, seed=1), round(10 * truth.lag_s / truth.rig.dt)
    board.start()
    board.hold(bench, truth.setpoint, samples)
    step = np.array([0.2 * truth.size, 0])
    errors = (board.hold(bench, truth.setpoint + step, samples) - truth.setpoint - step) / step[0]
    assert errors[:, 0].max() < 0.08
    assert np.abs(errors[:, 1]).max() < 0.2
    assert np.abs(errors[samples // 2 :].mean(axis=0)).max() < 0.02


@pytest.mark.parametrize("seed", slow_but_first([1, 3, 7, 12, 15]), ids=lambda seed: type(curved_rig(seed)).__name__)
def test_a_curved_rig_follows_its_profile_as_the_law_in_python_would(seed, tmp_path):
    rig = curved_rig(seed)
    source = exported(curved_model(seed), rig.rig, [corners[0][1] for corners in rig.corners])
    board, twin = Compiled(source, tmp_path), RunningLaw(source.law)
    board.start()
    rig.time_s, differences = (LAPS - 2) * rig.lap_s, []
    while rig.time_s < LAPS * rig.lap_s:
        y, measured = rig.read()[0].y, [rig.fan] * rig.observed
        goals = [np.interp(rig.time_s, *np.transpose(corners)) for corners in rig.corners]
        rig.write(commands := board.step(y, goals, measured))
        differences.append(commands - twin.step(np.array(y), np.array(goals), np.array(commands + measured)))
    assert board.status == RUNNING
    assert not rig.strayed()
    assert rig.last_lap_error() < 0.015
    assert np.abs(differences[:100]).mean() < 0.002 * rig.top


@pytest.mark.parametrize(
    ("speed", "setpoint", "status"),
    [
        *((speed, 300, BAD_READING) for speed in (math.nan, math.inf, -math.inf, 901, -51)),
        *((100, setpoint, BAD_SETPOINT) for setpoint in (math.nan, math.inf)),
    ],
)
def test_it_stays_safe_after_a_fault_until_it_is_started_again(board, speed, setpoint, status):
    first = board.step([100], [300])
    assert first[0] > 100
    assert (board.step([speed], [setpoint]), board.status) == ([0], status)
    assert (board.step([100], [300]), board.status) == ([0], status)
    board.start()
    assert board.step([100], [300]) == first


@pytest.mark.slow
def test_it_gives_the_safe_value_before_its_start_and_keeps_the_limits_after(model, tmp_path):
    board = Compiled(ControllerSource(model, ControllerRequest.parse(model, ["speed=300"], ["pwm=60:200:5"])), tmp_path)
    assert (board.step([0], [300]), board.status) == ([5], NOT_STARTED)
    board.start()
    bench = Bench(motor())
    for goal in (1e30, -1e30):
        board.hold(bench, [goal], 50)
    assert (np.min(bench.commands[1:]), np.max(bench.commands)) == (60, 200)


@pytest.mark.slow
def test_a_measured_input_is_checked_too_and_no_table_is_overrun(tmp_path):
    rig = curved_rig(15)
    assert rig.observed
    (tmp_path / "control.h").write_text(exported(curved_model(15), rig.rig, [rig.corners[0][0][1]]).header())
    (tmp_path / "main.c").write_text("""#include "control.h"
        int main(void) {
            float y, goal[] = RTSID_CONTROL_SETPOINTS, fan = 1.0f, u;
            rtsid_control_start();
            for (y = 0.0f; rtsid_control_step(&y, goal, &fan, &u) == RTSID_CONTROL_RUNNING;) y += 0.1f;
            if (y < goal[0]) return 1;
            rtsid_control_start();
            fan = 9.0f;
            return rtsid_control_step(goal, goal, &fan, &u) != RTSID_CONTROL_BAD_READING;
        }\n""")
    run(tmp_path, "cc", "-std=c99", *STRICT, *SANITIZED, "main.c", "-lm", "-o", "main")
    assert run(tmp_path, "./main") == b""


@pytest.mark.parametrize("kind", ["member", "latent"])
def test_the_equations_step_as_the_kernel_does(kind):
    shop, curves = Workshop(2, 2), {"input_knots": 2, "sensor_knots": 2}
    if kind == "member":
        member = shop.member(lags=3, hidden=3, **curves)
    else:
        member = shop.latent(delay=2, hinges=(True, False), feedthrough=True, **curves)
    for table in member.parts[2:4]:
        table[:, 0], table[:, 2::2] = (1.2, -0.8), (0.2, -0.3)
    spans = np.column_stack([shop.u.min(axis=0), shop.u.max(axis=0)])
    task = Task(Rig(["y0", "y1"], ["u0", f"u1={spans[1, 0]}:{spans[1, 1]}"]), (0,))
    equations, system, u = Equations.of(member, task, spans), member.state_space, shop.u[:20]
    x, past = np.zeros(equations.order), np.zeros((equations.depth, 2))
    past[:] = [curve.to_level(value) for curve, value in zip(equations.inputs, u[0], strict=True)]
    for row, y in zip(
        u, system.simulate(np.r_[np.zeros(system.order), np.repeat(u[0], system.depths)], u), strict=True
    ):
        past = np.vstack(
            [[curve.to_level(value) for curve, value in zip(equations.inputs, row, strict=True)], past[:-1]]
        )
        changes, outputs = equations.evaluate(x, past)
        assert outputs == pytest.approx(y, rel=1e-6)
        x += changes


@pytest.mark.slow
def test_the_command_writes_a_sketch_once_and_names_stay_text(cli, model, tmp_path):
    name = 'rpm */ #error "\\'
    replace(model, outputs=(name,)).save(file := tmp_path / "motor.model")
    command = ["export", file, "--to", tmp_path / "loop.h", "--track", f"{name}=300", "--inputs", "pwm=0:255", "--json"]
    facts = cli(*command).json
    assert facts["boards"] == ["Uno", "Mega", "Pico", "ESP32"]
    assert facts["simulated"]["board"]["error"] < 1.3 * facts["simulated"]["planner"]["error"]
    assert b'error "' not in run(tmp_path, "cc", "-E", "-P", "-Wall", "-x", "c++", "loop.ino")
    (tmp_path / "loop.ino").write_text("mine")
    assert cli(*command, "--overwrite").json["sketch_kept"]
    assert (tmp_path / "loop.ino").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("track", "inputs", "outputs", "message"),
    [
        ("speed", "pwm=0:255", "speed", "takes NAME=VALUE"),
        ("rpm=300", "pwm=0:255", "speed", "not among the model's outputs"),
        ("speed=300", "pwm", "speed", "give limits to one input"),
        ("speed=300", "pwm=60:255", "speed", "give its safe value"),
        ("speed=300", "pwm=-255:255", "speed", "knows too little"),
        ("speed=3000", "pwm=0:255", "speed", "set-point of"),
        ("speed=300", "pwm=0:255", "speed=0:200", "set-point of"),
        ("speed=300", "pwm=200:255:0", "speed=0:350", "leave its range"),
    ],
)
def test_a_request_that_cannot_be_served_is_refused(model, track, inputs, outputs, message):
    with pytest.raises(InputError, match=message):
        ControllerSource(model, ControllerRequest.parse(model, [track], [inputs], [outputs]))


def test_a_model_that_cannot_be_served_is_refused():
    bench = Bench(motor(noise=300))
    bench.gain = 0
    with pytest.raises(InputError, match="trusted"):
        exported(stepped(bench, hold=25, count=300), bench.rig, [0])
    for angles, parts, message in [((0,), {}, "angle"), ((), {"trees": True}, "trees")]:
        shop = Workshop(1, 1, angles)
        with pytest.raises(InputError, match=message):
            exported(shop.model(shop.member(**parts)), Rig(["y0"], ["u0=-5:0"]), shop.centre)
    with pytest.raises(InputError, match="turns back"):
        Curve.of("pwm", np.array([1.0, 0.0, 1.5]), (-1, 1))
