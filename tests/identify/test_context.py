import json

import numpy as np
import pytest
from helpers import short_rigs
from helpers.changed_rigs import pushed, slowed, stepped
from helpers.short_rigs import free_run_error, identify, record, respond, steps, white

import rtsid
import rtsid.logs
from rtsid.model.model import Model


def rig(gains, seed=0, hold=6):
    """Its gain is 2 times these, sample by sample."""
    random = np.random.default_rng(seed)
    u = steps(random, len(gains), hold)
    return u[:, None], (2 * respond(gains * u, [8, 1]) + white(random, len(u), 0.02))[:, None]


def gain_of(model):
    return model.gains["y0", "u0"]


@pytest.mark.slow
@pytest.mark.parametrize("step", [0.9, 1.1])
def test_a_small_step_of_gain_is_reported_with_its_size_on_the_tick_and_by_the_fit(step):
    identifier = identify([rig(np.repeat([1, step], 1200))])
    assert identifier.changes == 1
    assert identifier.gain_steps["u0"] == pytest.approx(step, abs=0.03)
    model = identifier.model()
    assert (model.changes, model.trust.ok, model.evidence.fitted) == (1, True, 2400)
    assert model.context["u0"].value == pytest.approx(step, abs=0.01)
    assert 2 * step in gain_of(model)
    assert any('The gain from "u0" changed by' in note for note in model.notes)
    assert Model.from_bytes(model.to_bytes()).gains == model.gains
    assert json.loads(json.dumps(model.summary()))["context"]["u0"]["value"] == model.context["u0"].value


@pytest.mark.slow
@pytest.mark.parametrize("step", [0.5, 1.6, -1])
def test_the_model_is_right_25_samples_after_a_large_step_and_owns_to_its_doubt(step):
    u, y = rig(np.r_[np.ones(1500), np.full(25, step)], hold=2)
    before, gain = (gain_of(identify([(u[:rows], y[:rows])]).model()) for rows in (1500, 1525))
    assert gain.value == pytest.approx(2 * step, rel=0.04)
    assert 2 * step in gain and gain.high - gain.low > 2 * (before.high - before.low)


def test_a_step_that_the_tick_saw_late_is_measured_in_full():
    gains = np.repeat([1, 1.5], [600, 100])
    u, _ = rig(gains)
    model = identify([(u, 2 * respond(gains * u[:, 0], [8, 1])[:, None])]).model()
    assert model.context["u0"].value == pytest.approx(1.5, rel=0.005)


@pytest.mark.slow
def test_a_curved_rig_keeps_its_curves_across_a_step():
    recording = record(short_rigs.stiff_spring, 1500)
    model = identify([stepped(*recording.train[0], gain=1.6, row=-40)]).model()
    error = free_run_error(model.simulate, [(u / 1.6, y) for u, y in recording.test], recording.horizon)
    assert error < 0.3 * short_rigs.best_arx_error(recording)


def test_a_gain_seen_before_is_recognised():
    model = identify([rig(np.repeat([1, 1.5, 1], [800, 800, 40]))]).model()
    assert (model.changes, model.context["u0"].value) == (2, 1)
    assert any("again as it was from sample 0" in note for note in model.notes)


def test_a_rig_that_returns_from_another_lag_is_recognised_and_those_samples_are_left_out():
    model = identify([slowed(*rig(np.ones(2000)), first=900, stop=-60)]).model()
    assert (model.changes, model.trust.ok) == (2, True)
    assert 850 < model.evidence.fitted < 970
    assert model.time_constants[0].value == pytest.approx(8, rel=0.03)


def test_a_change_that_no_context_explains_starts_the_learning_again():
    model = identify([slowed(*rig(np.repeat([1, 1.3], 1000)), first=1000, stop=None)]).model()
    assert model.changes and not model.context and model.evidence.fitted < 1020
    assert gain_of(model).value == pytest.approx(2.6, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("row", [1000, -40])
@pytest.mark.parametrize("kind", [short_rigs.long_delay, short_rigs.linear])
def test_a_load_is_not_taken_for_a_gain(kind, row):
    model = identify([stepped(*record(kind, 2000).train[0], gain=1, row=row, load=0.6)]).model()
    assert not model.context and not model.changes


@pytest.mark.slow
@pytest.mark.parametrize("since", [30, 400])
@pytest.mark.parametrize("rests", [False, True])
def test_a_knock_is_not_taken_for_a_gain(since, rests):
    u, _ = rig(np.ones(1500))
    u[-since + 2 :] *= not rests
    knock = 5.0 * (np.arange(1500) == 1500 - since)
    y = 2 * respond(u[:, 0] + knock, [8, 1]) + white(np.random.default_rng(1), 1500, 0.02)
    model = identify([(u, y[:, None])]).model()
    assert not model.changes and gain_of(model).value == pytest.approx(2, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [short_rigs.linear, short_rigs.air_heater, short_rigs.long_delay])
def test_a_push_that_has_passed_is_not_taken_for_a_gain(kind):
    model = identify([pushed(*record(kind, 1500).train[0], first=-25, stop=-15)]).model()
    assert not model.context and not model.changes


@pytest.mark.slow
def test_a_step_that_is_small_beside_the_noise_is_found_in_many_samples():
    model = identify([stepped(*record(short_rigs.equation_noise, 2000, seed=2).train[0], gain=1.1, row=1000)]).model()
    assert 1.1 in model.context["u0"] and 1 not in model.context["u0"]


@pytest.mark.slow
def test_new_ground_behind_a_deadband_is_not_taken_for_a_gain():
    random, ramp = np.random.default_rng(0), np.linspace(0, 3.75, 1200)
    runs = [
        (u[:, None], (9 * respond(u - np.clip(u, -0.7, 0.7), [10, 1], 22) + white(random, len(u), 0.2))[:, None])
        for u in (ramp, -ramp, np.full(300, 7.0), np.full(300, -7.0))
    ]
    model = identify(runs).model()
    assert not model.context and not model.changes


def test_a_resumed_identifier_keeps_the_samples_from_before_a_step():
    model = rtsid.Identifier.resume(identify([rig(np.repeat([1, 1.5], [1000, 40]))]).model()).model()
    assert (model.changes, model.evidence.fitted) == (1, 1040)
    assert gain_of(model).value == pytest.approx(3, rel=0.04)


@pytest.mark.slow
def test_fit_tells_of_a_step_in_a_log(cli, tmp_path):
    table = np.column_stack([0.02 * np.arange(2000), *rig(np.repeat([1, 0.9], 1000), hold=20)])
    np.savetxt(tmp_path / "log.csv", table, delimiter=",", header="time,pwm,speed", comments="")
    outcome = cli("fit", tmp_path / "log.csv", "--inputs", "pwm", "--outputs", "speed")
    assert outcome.status == 0 and 'The gain from "pwm" changed by -' in outcome.out
