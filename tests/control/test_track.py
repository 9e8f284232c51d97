import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers.random_rigs import Bench, events, motor, random_rig, servo
from helpers.rig_trials import motor_trial, relay_autotuned, track
from helpers.tiers import slow_but_first

import rtsid
from rtsid import Excite, InputError, Rig, Track
from rtsid.control.mpc.design import DesignResult
from rtsid.emulator import Emulator
from rtsid.model.evidence import Trust
from rtsid.plants import Motor
from rtsid.runtime.clock import SimulatedClock


class Run:
    def __init__(self, controller, seconds, script=None, truth=None):
        bench = Bench(truth or motor(), script=script)
        result = rtsid.run(bench, controller, arm=True, seconds=seconds, clock=SimulatedClock())
        self.model, self.fault, self.said = result.model, result.fault, " ".join(text for _, text in result.events)
        self.y, self.u, self.last_command = np.array(bench.outputs)[:, 0], np.array(bench.commands)[:, 0], bench.command
        self.events = result.events

    def holds(self, value, samples=100):
        return self.fault is None and np.sqrt(np.mean((self.y[-samples:] - value) ** 2)) < 0.03 * abs(value)


class Spoiled(Track):
    """In each model after the first `sound` ones, the input acts this many times as strongly."""

    def __init__(self, sound, factor):
        super().__init__({"speed": "300/450@12/200@16/400@20/300@24"})
        self.sound, self.factor = sound, factor

    def accept(self, answer):
        self.sound -= bool(answer.design)
        if answer.design and self.sound < 0:
            estimation = answer.design.estimation
            member = estimation.dynamics.__self__
            member = member.with_weights(member.weights.copy())
            member.parts.linear[:, member.columns.taps] *= self.factor
            estimation = dataclasses.replace(estimation, dynamics=member.compile)
            answer = answer._replace(design=dataclasses.replace(answer.design, estimation=estimation))
        super().accept(answer)


@pytest.fixture(scope="module")
def saved():
    return Run(Excite(), 25).model


def test_the_motor_is_held_from_nothing_and_after_its_gain_grows_eightfold():
    holds, loads, result = motor_trial(seed=0)
    assert result.fault is None
    assert max(holds) < 0.03
    assert max(loads) < 1.2


@pytest.mark.realtime
def test_the_command_line_holds_a_motor_behind_text_lines():
    plant, parameters = Motor(delay=2), {"gain": 2.5, "time_constant": 0.3, "deadband": 30}
    with Emulator(plant, parameters=parameters, noise=3, timeout_s=1) as board:
        flags = "--outputs speed --inputs pwm=0:255 --arm --track speed=300 --seconds 300"
        command = [sys.executable, "-m", "rtsid", "run", "--port", board.port, "--json", *flags.split()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if "Holding the set-point" in line)
            speed = board.status().outputs["speed"]
            process.terminate()
            summary = json.loads(process.communicate()[0])
    assert speed == pytest.approx(300, rel=0.05)
    assert summary["control"]["margins"]["gain"] > 1.6


@pytest.mark.parametrize("seed", slow_but_first([0, 1, 4, 5, 9, 14]))
def test_random_rigs_are_held_better_than_by_relay_autotuning(seed):
    truth = random_rig(seed)
    score = track(truth).score
    assert score.reached
    assert score.summed < 1.1 * relay_autotuned(truth)[0].summed


@pytest.mark.slow
def test_a_position_is_held_from_encoder_counts():
    run = Run(Track({"position": "2000/500@25"}), 35, events((30, "load", 40)), servo())
    assert run.holds(500)
    assert np.ptp(run.y[-50:]) < 5


@pytest.mark.slow
def test_loads_are_rejected_and_not_mistaken_for_a_new_rig():
    run = Run(
        Track({"speed": 300}), 50, events((15, "load", -60), (24, "load", 40), (25, "load", 0), (38, "load", -80))
    )
    assert run.holds(300)
    assert "has a new model" not in run.said


@pytest.mark.slow
def test_a_rippling_load_is_not_mistaken_for_an_unstable_loop():
    def ripple(bench):
        bench.load = 60 * np.sin(12 * bench.time_s) * (15 < bench.time_s < 35)

    run = Run(Track({"speed": 300}), 45, ripple)
    assert run.holds(300)
    assert np.ptp(run.y[1500:1700]) < 2 * 60 * 2.5 / abs(1 + 0.3 * 12j)  # what the motor would do by itself


@pytest.mark.slow
@pytest.mark.parametrize("gain", [0.35, 2.2])
def test_after_a_change_of_gain_steps_are_clean_again(gain):
    run = Run(Track({"speed": "130/90@25/130@28/90@31/130@34"}), 38, events((18, "gain", gain)))
    assert run.holds(130)
    assert run.y[34 * 50 :].max() < 130 + 12
    assert run.y[35 * 50 :].min() > 130 - 12


@pytest.mark.slow
def test_a_frozen_design_stays_but_is_not_left_oscillating():
    controller = Track({"speed": 300}, freeze=True)
    run = Run(controller, 30, events((15, "gain", 8)))
    assert run.holds(300)
    assert run.u[-500:].min() > 0
    assert "has a new model" not in run.said


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.2, -1])
def test_worse_models_are_rolled_back_to_the_one_that_held(factor):
    controller = Spoiled(3, factor)
    run = Run(controller, 30)
    assert run.fault is None
    assert np.median(abs(run.y[-250:] - 300)) < 5
    assert controller.summary()["rollbacks"] > 0


@pytest.mark.slow
def test_it_stops_safe_when_no_model_is_ever_good_enough():
    class Refused(Track):
        def request(self):
            if super().request():
                self.accept(DesignResult(None, "It fits badly."))

    run = Run(Refused({"speed": 300}), 120)
    assert run.fault == "no controller was found. It fits badly."
    assert run.last_command == [0]


@pytest.mark.slow
@pytest.mark.parametrize(("setpoint", "script"), [(700, None), (590, None), (450, events((15, "gain", 0.7)))])
def test_it_stops_safe_when_the_set_point_is_out_of_reach(setpoint, script):
    run = Run(Track({"speed": setpoint}), 60, script)
    assert f"cannot reach {setpoint}. Check that the sensor" in run.fault
    assert "widen" not in run.fault
    assert run.last_command == [0]


def test_an_untrusted_model_is_never_used(saved):
    doubted = dataclasses.replace(saved, trust=Trust.of([("poor_fit", "It fits badly.")]))
    with pytest.raises(InputError, match="It fits badly"):
        Track({"speed": 300}, model=doubted)


def test_a_model_that_only_lacks_the_settled_gain_is_used(saved):
    doubted = dataclasses.replace(saved, trust=Trust.of([("gain_uncertain", "Its gain is not known.")]))
    assert Run(Track({"speed": 300}, model=doubted), 4).holds(300)


@pytest.mark.parametrize("rate_hz", [50, 20])
def test_a_saved_model_needs_no_excitation(saved, tmp_path, rate_hz):
    saved.save(tmp_path / "motor.rtsid")
    truth = dataclasses.replace(motor(rate_hz=rate_hz), delay=round(0.04 * rate_hz))
    run = Run(Track({"speed": 300}, model=tmp_path / "motor.rtsid"), 4, truth=truth)
    assert run.holds(300, samples=rate_hz)
    assert run.y.max() < 330


@pytest.mark.slow
def test_a_saved_model_of_a_rig_that_has_since_changed_is_replaced(saved):
    assert Run(Track({"speed": 300}, model=saved), 30, events((0, "gain", 8))).holds(300)


def test_a_saved_model_of_other_signals_is_refused(saved):
    with pytest.raises(InputError, match="model's outputs are speed, but the rig's are rpm"):
        Track({"rpm": 300}, model=saved).start(Rig(["rpm"], ["pwm=0:255"]), print)


def test_the_set_point_follows_its_schedule_and_python():
    controller = Track.parse(["speed=0/300@3/300@18/~500@24"])

    def script(bench):
        if bench.time_s > 26:
            controller.setpoints["speed"] = 150

    run = Run(controller, 30, script)
    assert run.y[[140, 1050, 1250]] == pytest.approx([0, 400, 500], abs=15)
    assert run.holds(150)


@pytest.mark.slow
def test_a_delay_that_the_reported_input_hides_is_designed_for():
    class Reporting(Bench):
        def read(self):
            return [super().read()[0]._replace(u=self.commands[-3:][0].tolist(), u_before=True)]

    gains = []
    for bench in (Bench(motor()), Reporting(motor())):
        controller = Track({"speed": 300})
        model = rtsid.run(bench, controller, arm=True, seconds=15, clock=SimulatedClock()).model
        gains.append(controller.summary()["margins"]["crossover_hz"])
    assert model.delay == 0
    assert gains[1] == pytest.approx(gains[0], rel=1e-9)


def test_what_crosses_on_the_tick_needs_no_scipy():
    crossed = []

    class Watched(Track):
        def request(self):
            crossed.append(brief := super().request())
            return brief

        def accept(self, design):
            crossed.append(design)
            super().accept(design)

    Run(Watched({"speed": 300}), 15)
    content = pickle.dumps([item for item in crossed if item])
    check = "import pickle, sys, rtsid.control.track; pickle.load(sys.stdin.buffer); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], input=content).returncode == 0


def test_a_first_model_that_acts_backwards_gets_no_control():
    class Backwards(Track):
        spoiled = 0

        def accept(self, answer):
            if answer.design and self.spoiled < 2:
                self.spoiled += 1
                backwards = dataclasses.replace(answer.design, responses=-answer.design.responses, name="backwards")
                answer = answer._replace(design=backwards)
            super().accept(answer)

        def step(self, sample):
            assert not self.design or self.design.name != "backwards"
            return super().step(sample)

    assert Run(controller := Backwards({"speed": 300}), 12).holds(300)
    assert controller.spoiled == 2
