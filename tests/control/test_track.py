import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from random_rigs import Bench, events, motor, random_rig, servo
from rig_trials import motor_trial, on_true_plant, track

import rtsid
from rtsid import Excite, InputError, Rig, Track
from rtsid.control.law import Regulator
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
    """Some of its designs come back with twice the gain that the rig can bear."""

    def __init__(self, spoiled, **options):
        super().__init__({"speed": 300}, **options)
        self.spoiled, self.count = spoiled, 0

    def accept(self, design):
        if not isinstance(design, str):
            self.count += 1
            if self.count in self.spoiled:
                command, update, steady = (matrix.copy() for matrix in (*design.regulator, design.steady))
                factor = 2 * design.margins.gain
                update[:, -1] /= factor
                steady[:, -1] /= factor
                design = dataclasses.replace(design, regulator=Regulator(factor * command, update), steady=steady)
        super().accept(design)


@pytest.fixture(scope="module")
def saved():
    return Run(Excite(), 25).model


def test_the_motor_is_held_from_nothing_and_after_its_gain_grows_eightfold():
    holds, loads, result = motor_trial(seed=0)
    assert result.fault is None
    assert max(holds) < 0.03
    assert max(loads) < 2.5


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
    assert summary["control"]["margins"]["gain"] > 2


@pytest.mark.parametrize("seed", [0, 1, 4, 5, 9, 14])
def test_random_rigs_are_held_nearly_as_well_as_by_a_design_on_the_true_plant(seed):
    truth = random_rig(seed)
    score = track(truth).score
    assert score.reached
    assert score.summed < 2.5 * on_true_plant(truth).summed


def test_a_position_is_held_from_encoder_counts():
    run = Run(Track({"position": "2000/500@25"}), 35, events((30, "load", 40)), servo())
    assert run.holds(500)
    assert np.ptp(run.y[-50:]) < 5


def test_loads_are_rejected_and_not_mistaken_for_a_new_rig():
    controller = Track({"speed": 300})
    run = Run(controller, 50, events((15, "load", -60), (24, "load", 40), (25, "load", 0), (38, "load", -80)))
    assert run.holds(300)
    assert controller.summary()["designs"] == 1


def test_a_rippling_load_is_not_mistaken_for_an_unstable_loop():
    def ripple(bench):
        bench.load = 60 * np.sin(12 * bench.time_s) * (15 < bench.time_s < 35)

    controller = Track({"speed": 300})
    assert Run(controller, 40, ripple).holds(300)
    assert (controller.summary()["designs"], controller.summary()["gain_cut_to"]) == (1, 1)


@pytest.mark.parametrize("gain", [0.35, 2.2])
def test_a_change_that_leaves_the_loop_stable_is_found_too(gain):
    controller = Track({"speed": 130})
    assert Run(controller, 50, events((18, "gain", gain))).holds(130)
    assert controller.summary()["designs"] == 2


def test_a_frozen_design_stays_but_is_not_left_oscillating():
    controller = Track({"speed": 300}, freeze=True)
    run = Run(controller, 30, events((15, "gain", 8)))
    assert run.holds(300)
    assert run.u[-500:].min() > 0
    assert controller.summary()["designs"] == 1
    assert controller.summary()["gain_cut_to"] < 1


def test_a_bad_first_design_is_withdrawn():
    controller = Spoiled({1})
    assert Run(controller, 35).holds(300)
    assert controller.summary()["rollbacks"] == 1


def test_worse_designs_are_rolled_back_to_the_one_that_held():
    controller = Spoiled(range(2, 9))
    run = Run(controller, 80, events((15, "gain", 8)))
    assert run.holds(300)
    assert "the earlier one stays" in run.said


def test_it_stops_safe_when_no_design_works():
    run = Run(Spoiled(range(9)), 90)
    assert "no controller was found" in run.fault
    assert run.last_command == [0]


@pytest.mark.parametrize(("setpoint", "script"), [(700, None), (590, None), (300, events((15, "gain", 0.1)))])
def test_it_stops_safe_when_the_set_point_is_out_of_reach(setpoint, script):
    run = Run(Track({"speed": setpoint}), 60, script)
    assert f"cannot reach {setpoint}. Check that the sensor" in run.fault
    assert "widen" not in run.fault
    assert run.last_command == [0]


def test_an_untrusted_model_is_never_used(saved):
    doubted = dataclasses.replace(saved, trust=Trust.of([("poor_fit", "It fits badly.")]))
    with pytest.raises(InputError, match="It fits badly"):
        Track({"speed": 300}, model=doubted)

    class Doubting(Track):
        def request(self):
            brief = super().request()
            return brief and dataclasses.replace(brief, saved=doubted.to_bytes())

    controller = Doubting({"speed": 300})
    assert "It fits badly" in Run(controller, 200).fault
    assert controller.summary()["designs"] == 0


@pytest.mark.parametrize("rate_hz", [50, 20])
def test_a_saved_model_needs_no_excitation(saved, tmp_path, rate_hz):
    saved.save(tmp_path / "motor.rtsid")
    truth = dataclasses.replace(motor(rate_hz=rate_hz), delay=round(0.04 * rate_hz))
    run = Run(Track({"speed": 300}, model=tmp_path / "motor.rtsid"), 4, truth=truth)
    assert run.holds(300, samples=rate_hz)
    assert run.y.max() < 330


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
    assert controller.summary()["designs"] == 1


def test_a_delay_that_the_reported_input_hides_is_designed_for():
    class Reporting(Bench):
        def read(self):
            return [super().read()[0]._replace(u=self.commands[-3:][0].tolist(), u_before=True)]

    gains = []
    for bench in (Bench(motor()), Reporting(motor())):
        controller = Track({"speed": 300})
        model = rtsid.run(bench, controller, arm=True, seconds=15, clock=SimulatedClock()).model
        gains.append(controller.summary()["gains"]["ki"])
    assert model.delay == 0
    assert gains[1] == pytest.approx(gains[0], rel=0.3)


def test_the_hand_over_moves_the_input_no_more_than_noise_does():
    run = Run(Track({"speed": 300}), 15)
    at = round(50 * next(time_s for time_s, text in run.events if text.startswith("Handing over")))
    assert abs(np.diff(run.u[at : at + 4])).max() < 0.1 * 255


def test_what_crosses_on_the_tick_is_small_and_needs_no_scipy():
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
    assert len(content) < 20_000
    check = "import pickle, sys, rtsid.control.track; pickle.load(sys.stdin.buffer); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], input=content).returncode == 0
