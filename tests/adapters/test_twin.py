import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.boards import Link

import rtsid
from rtsid.emulator import Bench
from rtsid.plants import Motor

STORED = sorted((Path(__file__).parents[1] / "model/stored").glob("*.model"))
PWM = np.random.default_rng(1).uniform(0, 255, (12, 1)).repeat(40, axis=0)


def played(rig, inputs):
    return np.array([(rig.read()[0].y, rig.write(u))[0] for u in inputs.tolist()])


def true_speed(pwm, **parameters):
    return Motor().simulate([0], pwm, parameters)


def test_without_noise_a_twin_is_the_free_run_from_rest(motor):
    speed = played(rtsid.SimulatedRig(motor, noise=0), PWM)
    assert speed == pytest.approx(motor.simulate(PWM, speed[:1]), abs=1e-6)
    assert speed == pytest.approx(true_speed(PWM), abs=2)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_every_stored_model_plays_its_rig(path):
    model = rtsid.load(path)
    model, (y, u) = replace(model, evidence=replace(model.evidence, fitted=1000)), model.operating_point
    limits = [rtsid.Signal(name, -1e4, 1e4, safe) for name, safe in zip(model.inputs, u, strict=True)]
    rig = rtsid.SimulatedRig(model, noise=0, state=y, rig=rtsid.Rig(model.outputs, limits))
    inputs = np.tile(u, (5, 1))
    if model.state_space.latent:  # a filter's first guess is not the state that stands still
        assert played(rig, inputs)[0] == pytest.approx(y, abs=0.1 * model.member.scaling.y_scale.max())
    else:
        assert played(rig, inputs)[1:] == pytest.approx(model.simulate(inputs, y[None])[1:], rel=1e-6)


def test_a_twin_has_its_rigs_noise_quantisation_and_delay():
    pwm, random = np.tile(PWM, (3, 1)), np.random.default_rng(0)
    counts = (Motor(delay=3).simulate([0], pwm) + random.normal(0, 4, pwm.shape)) / 4.888
    identifier = rtsid.Identifier(["speed"], ["pwm"], 0.02)
    identifier.observe_many((4.888 * counts.round()).round(2), pwm)
    model = rtsid.Model.from_bytes(identifier.model().to_bytes())
    speed = played(rtsid.SimulatedRig(model), pwm)
    assert speed / 4.888 == pytest.approx((speed / 4.888).round(), abs=0.02)
    exact = played(rtsid.SimulatedRig(model, noise=0), pwm)
    assert np.flatnonzero(exact > exact[0] + 1)[0] == 4
    assert np.std(speed - exact) == pytest.approx(np.hypot(4, 4.888 / 12**0.5), rel=0.1)


def test_readings_on_no_grid_are_not_quantised():
    identifier = rtsid.Identifier(["speed"], ["pwm"], 0.02)
    identifier.observe_many(true_speed(PWM) + np.random.default_rng(0).normal(0, 3, PWM.shape), PWM)
    assert identifier.model(refine=False).evidence.resolution == (0,)


@pytest.mark.parametrize(
    ("departure", "truth"),
    [
        ({"gain": 0.7}, lambda: true_speed(PWM, gain=2.8)),
        ({"lag": 1.7}, lambda: true_speed(PWM, time_constant=0.34)),
        ({"lag": 0.5}, lambda: true_speed(PWM, time_constant=0.1)),
        ({"friction": 30}, lambda: true_speed(PWM, deadband=50)),
        ({"offset": -15}, lambda: true_speed(PWM - 15 * (PWM > 15))),
        ({"delay": 0.06}, lambda: true_speed(np.vstack([np.zeros((3, 1)), PWM[:-3]]))),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_twins_parameters_do_what_the_same_change_does_to_the_rig(motor, departure, truth):
    assert played(rtsid.SimulatedRig(motor, departure, noise=0), PWM) == pytest.approx(truth(), abs=6)


def test_a_twin_plays_at_another_rate_than_its_model(motor):
    fast = rtsid.SimulatedRig(motor, noise=0, rig=rtsid.Rig(["speed"], ["pwm=0:255"], 200))
    assert played(fast, PWM.repeat(4, axis=0)) == pytest.approx(
        Motor(dt=0.005).simulate([0], PWM.repeat(4, axis=0)), abs=3
    )


def test_a_model_that_is_slower_than_any_run_plays_at_the_slowest_rate(motor):
    slow = rtsid.SimulatedRig(motor.replace(dt=20), noise=0)
    assert slow.rig.dt == 10 and played(slow, PWM.repeat(2, axis=0))[::2] == pytest.approx(true_speed(PWM), abs=2)


def test_variants_spread_as_the_models_interval_says(motor):
    def gain(variant):
        speed = played(rtsid.SimulatedRig(motor, noise=0, variant=variant), np.repeat([[100], [200]], 200, axis=0))
        return (speed[-1, 0] - speed[199, 0]) / 100

    gains, interval = [gain(variant) for variant in range(40)], motor.gains["speed", "pwm"]
    assert gain(3) == gains[3]
    assert 2.571 * np.std(gains) == pytest.approx(interval.high - interval.value, rel=0.4)


def test_the_variants_of_a_model_from_one_step_include_its_rivals():
    power = np.repeat([0.0, 60], [30, 370])
    heat = rtsid.plants.Heater().simulate([21, 21], power)[:, 1] + np.random.default_rng(0).normal(0, 0.5, 400)
    model = rtsid.logs.fit(pd.DataFrame({"time_s": range(400), "power": power, "heat": heat}), "heat", "power").model
    paths = np.array([played(rtsid.SimulatedRig(model, noise=0, variant=n), power[:, None])[:, 0] for n in range(8)])
    assert model.rivals and 0.05 < np.abs(paths - paths[0]).max() < 2
    assert np.abs(paths - heat).max() < 3


def test_track_holds_a_twin_behind_a_port(motor_file):
    bench = Bench(motor_file, "framed")
    result = Link(bench).run(rtsid.Track({"speed": 300}, rtsid.load(motor_file)), seconds=3)
    assert result.fault is None
    assert bench.status().outputs["speed"] == pytest.approx(300, rel=0.1)


def test_emulate_puts_a_saved_model_behind_a_port_at_1_khz(motor_file, tmp_path):
    command = [sys.executable, "-m", "rtsid", "emulate", motor_file, "--rate=1000", "--protocol=framed", "--json"]
    with subprocess.Popen([*command, "--link", tmp_path / "port"], stdout=subprocess.PIPE) as emulator:
        try:
            adapter = rtsid.serial_adapter(json.loads(emulator.stdout.readline())["port"])
            trace = rtsid.run(adapter, seconds=0.5).trace
        finally:
            emulator.terminate()
    assert np.median(np.diff(trace.time_s)) == pytest.approx(0.001)
    assert trace["speed"].std() == pytest.approx(3, rel=0.3)


def test_run_simulates_a_saved_model(motor_file, cli):
    outcome = cli("run", "--simulate", motor_file, "--seconds", 0.2, "--no-realtime", "--json")
    assert (outcome.status, outcome.json["model"]["outputs"]) == (0, ["speed"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"parameters": {"mass": 1}}, 'but no "mass"'),
        ({"changes": {5: {"lag": 0}}}, "is a factor from"),
        ({"parameters": {"delay": -1}}, "more delay"),
        ({"noise": [1, 2]}, "one deviation"),
        ({"state": [1, 2]}, "a value for each of speed"),
        ({"rig": rtsid.Rig(["angle"], ["pwm=0:1"])}, "has the outputs speed"),
    ],
)
def test_a_wrong_twin_is_refused_at_once(motor, options, cause):
    with pytest.raises(rtsid.InputError, match=cause):
        rtsid.SimulatedRig(motor, **options)
