import dataclasses
from pathlib import Path

import numpy as np
import pytest
from helpers.random_rigs import Bench, drive, motor, sampled, servo
from helpers.short_rigs import identify, respond, steps, white

from rtsid import Excite, Identifier
from rtsid.logs import fit
from rtsid.model.evidence import Trust
from rtsid.tuning.tuner import NEARLY_MET, Tuner

SMALL = ("--json", "--setpoint", 300, "--from", 280)  # a step that meets neither the deadband nor a limit


def learn(truth, seconds):
    bench = Bench(truth)
    drive(bench, Excite(), seconds)
    y = np.array(bench.outputs)[:-1] + np.random.default_rng(0).normal(0, 1, (len(bench.outputs) - 1, 1))
    identifier = Identifier([truth.rig.outputs[0].name], ["pwm"], truth.rig.dt)
    identifier.observe_many(y, np.array(bench.commands)[1:])
    return identifier.model()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    forward = learn(motor(), 25)
    forward.save(folder / "motor")
    dataclasses.replace(forward, trust=Trust.of([("poor_fit", "It fits badly.")])).save(folder / "untrusted")
    learn(dataclasses.replace(motor(), C=-motor().C), 25).save(folder / "reversed")
    learn(servo(), 40).save(folder / "servo")
    return folder


def on_a_board(gains, sample_time_ms, reverse, gain=2.5, denominator=(0.3, 1), delay_ms=40, seconds=6):
    """A unit step under the Arduino PID library's arithmetic, on the true plant advanced every 5 ms."""
    A, B, C = sampled(gain, denominator, 0.005)
    sign, dt = -1 if reverse else 1, sample_time_ms / 1000
    state, total, before, outputs, commands = np.zeros(len(A)), 0.0, 0.0, [], [0.0] * (delay_ms // 5)
    for ms in range(0, 1000 * seconds, 5):
        outputs.append(y := (C @ state).item())
        if ms % sample_time_ms == 0:
            total += gains["ki"] * dt * (1 - y) - gains["on_measurement"] * gains["kp"] * (y - before)
            u = total + (not gains["on_measurement"]) * gains["kp"] * (1 - y) - gains["kd"] / dt * (y - before)
            before = y
        commands.append(sign * u)
        state = A @ state + B[:, 0] * commands.pop(0)
    return np.arange(len(outputs)) * 0.005, np.array(outputs)


def assert_steps_as_promised(answer, which, **plant):
    verdict = answer[which]
    time_s, step = on_a_board(verdict["gains"], answer["sample_time_ms"], answer["reverse"], **plant)
    shown = np.array(verdict["time_s"]) < time_s[-1]
    assert np.interp(verdict["time_s"], time_s, step)[shown] == pytest.approx(
        np.array(verdict["step"])[shown], abs=0.06
    )


@pytest.mark.parametrize(("wanted", "sample_time"), [(0.4, 0.02), (1.0, 0.1), (0.5, 0.005), (2.0, 0.05)])
def test_the_gains_give_the_wanted_response_on_the_true_motor(cli, models, wanted, sample_time):
    answer = cli("tune", models / "motor", "--response-time", wanted, "--sample-time", sample_time, *SMALL).json
    assert answer["response_time_met"]
    assert answer["suggested"]["response_time_s"] == pytest.approx(wanted, rel=0.15)
    assert answer["suggested"]["overshoot"] < 0.1
    assert answer["suggested"]["margins"]["gain"] > 2.3
    assert_steps_as_promised(answer, "suggested")


@pytest.mark.parametrize("flags", [["0.5,4,0.01"], ["1,3", "--on-measurement"], ["0.6"]])
def test_the_present_gains_are_shown_as_they_behave(cli, models, flags):
    assert_steps_as_promised(cli("tune", models / "motor", *SMALL, "--gains", *flags).json, "present")


def test_present_gains_that_are_unstable_are_called_so(cli, models):
    answer = cli("tune", models / "motor", "--gains", "2,5,1", "--json").json
    assert not answer["present"]["stable"]
    assert abs(on_a_board(answer["present"]["gains"], 20, False, seconds=2)[1]).max() > 100
    assert "NO" in cli("tune", models / "motor", "--gains", "2,5,1").out


def test_present_gains_are_scored_even_where_none_can_be_suggested(cli, models):
    outcome = cli("tune", models / "untrusted", "--gains", "0.5,2", "--json")
    assert (outcome.status, outcome.json["suggested"], outcome.json["present"]["stable"]) == (1, None, True)
    assert "It fits badly" in outcome.err
    assert "peak sensitivity" in cli("tune", models / "untrusted", "--gains", "0.5,2").out


def test_a_reversed_rig_gets_positive_gains_and_the_word_reverse(cli, models):
    assert_steps_as_promised(
        cli("tune", models / "reversed", "--json", "--setpoint", -300, "--from", -280).json, "suggested", gain=-2.5
    )
    assert "REVERSE);" in cli("tune", models / "reversed").out


def test_a_position_loop_is_tuned(cli, models):
    far = "--from", 0, "--setpoint", 2000  # beside this step the deadband is small, and the check knows of none
    answer = cli("tune", models / "servo", "--response-time", 1, "--json", "--limits", "-5000:5000", *far).json
    assert answer["suggested"]["response_time_s"] == pytest.approx(1, rel=0.15)
    assert_steps_as_promised(answer, "suggested", gain=12, denominator=(0.15, 1, 0), delay_ms=20)


@pytest.mark.parametrize(("wanted", "sample_time"), [(0.5, 0.1), (0.5, 0.05)])
def test_a_response_is_met_if_a_quicker_one_is_safe(wanted, sample_time):
    """From rest the deadband slows a step, so the linearised model misjudges which gains take how long."""
    model = fit(Path(__file__).parents[2] / "examples/motor.csv", "speed", "pwm").model
    tuner = Tuner(model, sample_time_s=sample_time)
    assert 0.7 * wanted < tuner.suggest(wanted).evaluation.response_time_s <= NEARLY_MET * wanted


def test_a_response_that_is_too_quick_to_be_safe_is_not_given(cli, models):
    outcome = cli("tune", models / "motor", "--response-time", 0.02)
    assert "No PID with safe margins responds in 0.02 s" in outcome.out
    assert "pid.SetSampleTime(20);" in outcome.out


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("untrusted", [], "It fits badly"),
        ("missing", [], "cannot read"),
        ("motor", ["--gains", "1;2"], "Kp,Ki,Kd"),
        ("motor", ["--gains", "1,2,3,4"], "Kp,Ki,Kd"),
        ("motor", ["--gains", "-1,2"], "none negative"),
        ("motor", ["--response-time", "0"], "positive"),
        ("motor", ["--sample-time", "nan"], "in seconds"),
        ("motor", ["--sample-time", "20"], "--sample-time is in seconds"),
        ("motor", ["--output", "rpm"], "The model has: speed"),
        ("motor", ["--limits", "255"], "as in 0:255"),
        ("motor", ["--setpoint", "300", "--from", "300"], "no step"),
        ("motor", ["--board", "klipper", "--on-measurement"], "always acts on the error"),
        ("reversed", ["--board", "marlin", "--limits", "0:255"], "falls as"),
        ("motor", ["--feedforward", "lift"], "both ways"),
        ("motor", ["--setpoint", "5000"], "not at 5000"),
    ],
)
def test_a_wrong_call_gets_one_message(cli, models, name, flags, message):
    outcome = cli("tune", models / name, *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize("spoiler", ["hum", "feedthrough"])
def test_neither_hum_nor_feedthrough_stands_in_the_way_of_gains_that_hold_the_rig(spoiler):
    random = np.random.default_rng(0)
    u, direct = steps(random, 800, 20), 0.3 * (spoiler == "feedthrough")
    y = direct * u + respond(u, [6, 1]) + white(random, 800, 0.001) + 0.01 * (not direct) * np.sin(2 * np.arange(800))
    gains = Tuner(identify([(u[:, None], y[:, None])]).model()).suggest().evaluation.gains
    lag = command = total = last = 0.0
    for _ in range(200):
        reading = lag + direct * command
        total += gains.ki * (1 - reading)
        command, last = total + gains.kp * ((not gains.on_measurement) - reading) - gains.kd * (reading - last), reading
        lag += (1 - np.exp(-1 / 6)) * (command - lag)
    assert reading == pytest.approx(1, abs=0.001)
