import numpy as np
import pytest
from helpers.scripted_rig import Motor, step_response, steps, true_step_response

import rtsid
from rtsid._loop import BACKLOG
from rtsid.logs.recording import read_recording
from rtsid.runtime import modeller


@pytest.mark.parametrize("rate_hz", [0.1, 20, 50, 1000])
def test_ticks_fall_on_absolute_deadlines_however_long_the_work_takes(rate_hz):
    motor = Motor(rate_hz=rate_hz)

    def slow(_):
        motor.clock.sleep_until(motor.clock.now() + 0.3 / rate_hz)
        return [1]

    result = motor.run(slow, seconds=200 / rate_hz)
    assert (result.ticks, result.missed, result.samples, result.fault) == (200, 0, 200, None)
    assert motor.times[:200] == pytest.approx((np.arange(200) + 0.3) / rate_hz)


def test_a_stall_skips_ticks_without_a_burst():
    motor, starts = Motor(), []

    def stalls(_):
        starts.append(motor.clock.now())
        if len(starts) in (10, 30):
            motor.clock.sleep_until(starts[-1] + (0.119 if len(starts) == 10 else 0.205))
        return [1]

    result = motor.run(stalls)
    assert (result.ticks, result.missed) == (86, 14)
    assert np.diff(starts).min() >= 0.01
    assert starts[-1] == pytest.approx(1.98)
    assert result.counts["gaps"] == 2


def test_seconds_count_from_the_first_sample():
    motor = Motor(report=lambda m, reading: [reading] if m.clock.now() >= 3 else [])
    assert motor.run(steps(), seconds=1).ticks == 50
    assert motor.times[0] == pytest.approx(3, abs=0.002)


def test_the_run_learns_the_motor():
    model = Motor().run(steps(), seconds=20).model
    assert step_response(model) == pytest.approx(true_step_response(), abs=2)


def test_an_input_reported_late_is_paired_with_the_sample_before():
    def weak_driver(motor, reading):
        return [reading._replace(u=[2 * motor.pwm], u_before=True)]

    model = Motor(report=weak_driver).run(steps(), seconds=20).model
    assert step_response(model, rest=100, pwm=200) == pytest.approx(true_step_response(pwm=100), abs=2)


def test_the_controller_sees_the_newest_and_every_sample_is_learned_in_order(tmp_path):
    def three_a_tick(motor, _):
        return [rtsid.Reading([3 * motor.reads + i]) for i in range(3)]

    seen = []
    result = Motor(report=three_a_tick).run(lambda s: seen.append(s.y[0]) or [len(seen)], 4, record=tmp_path / "r")
    recording = read_recording(tmp_path / "r")
    assert seen == list(range(5, 603, 3))
    assert recording.y[:, 0].tolist() == list(range(3, 603))
    assert recording.u[:7, 0].tolist() == [0, 0, 1, 1, 1, 2, 2]
    assert result.model.dt == pytest.approx(0.02 / 3, rel=0.01)
    assert any("150 Hz" in text for _, text in result.events)


def test_a_flood_is_dropped_counted_and_made_a_gap():
    result = Motor(report=lambda m, reading: [reading] * (3 * BACKLOG if m.reads == 5 else 1)).run()
    assert result.samples + result.counts["samples dropped from a backlog"] == 99 + 3 * BACKLOG
    assert result.counts["gaps"] == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_missing_value_reaches_neither_the_model_nor_the_controller(bad):
    def spoiled(motor, reading):
        return [reading._replace(y=[bad]) if motor.reads % 100 == 50 else reading]

    step = steps()
    result = Motor(report=spoiled).run(lambda sample: step(sample) + 0 * sample.y, seconds=20)
    assert (result.fault, result.samples, result.counts["gaps"]) == (None, 990, 10)
    assert step_response(result.model) == pytest.approx(true_step_response(), abs=2)


def test_adopt_gets_ever_newer_models():
    class Keeper:
        step, models = staticmethod(steps()), []

        def adopt(self, model):
            self.models.append(model)

    Motor().run(Keeper, seconds=8)
    counts = [model.samples for model in Keeper.models]
    assert len(counts) >= 5
    assert counts == sorted(set(counts))
    assert step_response(Keeper.models[-1]) == pytest.approx(true_step_response(), abs=4)


def test_the_workers_snapshot_is_the_loops_own(tmp_path):
    class Keeper:
        step, model = staticmethod(steps()), None

        def adopt(self, model):
            self.model = model
            raise rtsid.RigError("enough")

    keeper = Keeper()
    rtsid.run(Motor(rate_hz=200), keeper, arm=True, seconds=120, record=tmp_path / "r")
    recording, identifier = read_recording(tmp_path / "r"), rtsid.Identifier(["speed"], ["pwm"], 0.005)
    for gap, y, u in zip(recording.gap[: keeper.model.samples], recording.y, recording.u, strict=False):
        if gap:
            identifier.gap()
        identifier.observe(y, u)
    assert identifier.model().with_experience(None).to_bytes() == keeper.model.to_bytes()


def test_the_live_verdict_is_on_the_model_that_would_be_saved(monkeypatch):
    judged, seen, judge = [], [], modeller.verdict
    monkeypatch.setattr(modeller, "verdict", lambda model: judged.append(model) or judge(model))
    result = Motor().run(steps(), seconds=3.5, watch=lambda status: seen.append(status.trust))
    shorter = Motor().run(steps(), seconds=0.02 * judged[-1].samples)
    assert judged[-1].to_bytes() == shorter.model.to_bytes()
    assert seen[-2:] == [judge(judged[-1]), judge(result.model)]


def test_the_hook_gets_the_discerned_parameters():
    class Keeper:
        def step(self, sample):
            self.stepped = dict(sample.parameters)
            return step(sample)

        def adopt(self, model):
            self.adopted = dict(model.parameters)

    keeper, step, plant = Keeper(), steps(), rtsid.plants.Motor()
    rig = rtsid.SimulatedRig(plant, {"gain": 3, "time_constant": 0.4}, noise=1)
    rtsid.run(rig, keeper, arm=True, seconds=6, plant=plant, clock=rtsid.SimulatedClock())
    for parameters in (keeper.stepped, keeper.adopted):
        assert (parameters["gain"], parameters["time_constant"]) == pytest.approx((3, 0.4), rel=0.1)


@pytest.mark.parametrize("declared", [False, True])
def test_an_input_reported_late_is_pointed_out_unless_declared(declared):
    motor = Motor(report=lambda m, reading: [reading._replace(u=[m.pwm], u_before=declared)])
    events = motor.run(steps(), seconds=10).events
    assert any("--inputs-before" in text for _, text in events) != declared
