import copy
import pickle
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from helpers import scripted_rig
from helpers.scripted_rig import GAIN, Motor, step_response, steps, true_step_response

import rtsid
from rtsid.identify.replacement import knows_less
from rtsid.logs.recording import read_recording
from rtsid.runtime.clock import MonotonicClock
from rtsid.runtime.keeper import Keeper

RELEASED = Path(__file__).parents[1] / "model/stored/motor-1.model"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return tmp_path


@pytest.fixture(scope="module")
def learned():
    return Motor().run(steps(), seconds=20).model


def gain(model):
    return model.gains["speed", "pwm"].value


def said(result):
    return " ".join(text for _, text in result.events)


def changing_rig(rows, seed=0):
    """Its gain doubles halfway."""
    rng = np.random.default_rng(seed)
    u, y = rng.uniform(0, 100, rows // 10).repeat(10), np.zeros(rows)
    for k in range(1, rows):
        y[k] = 0.9 * y[k - 1] + 0.1 * u[k - 1] * (1 + (k > rows // 2))
    return y + rng.normal(0, 0.3, rows), u


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_an_identifier_goes_on_exactly_as_the_original(duplicate):
    y, u = changing_rig(1400)
    original = rtsid.Identifier(["y"], ["u"], 0.1)
    original.observe_many(y[:725], u[:725])  # the change is under suspicion by now
    twin = duplicate(original)
    original.observe_many(y[725:], u[725:])
    assert (twin.samples, twin.changes) == (725, 0)
    twin.observe_many(y[725:], u[725:])
    assert (twin.changes, twin.errors(), twin.prediction) == (1, original.errors(), original.prediction)
    assert twin.model(refine=False).to_bytes() == original.model(refine=False).to_bytes()


def test_a_resumed_identifier_is_the_one_that_never_stopped():
    y, u = changing_rig(1400)
    unbroken = rtsid.Identifier(["y"], ["u"], 0.1)
    unbroken.observe_many(y[:1100], u[:1100])
    unbroken.model(refine=False).save("m")
    resumed = rtsid.Identifier.resume(rtsid.load("m"))
    unbroken.gap()
    for each in (unbroken, resumed):
        each.observe_many(y[1100:], u[1100:])
    assert resumed.changes == 1
    assert resumed.model(refine=False).to_bytes() == unbroken.model(refine=False).to_bytes()


def test_a_change_that_only_the_fit_found_is_not_forgotten():
    y, u = changing_rig(1400)
    identifier = rtsid.Identifier(["y"], ["u"], 0.1)
    identifier._heeds_changes = False
    identifier.observe_many(y, u)
    later = rtsid.Identifier.resume(identifier.model()).model(refine=False)
    assert (identifier.changes, later.changes) == (0, 1)
    assert later.gains["y", "u"].value == pytest.approx(2, rel=0.03)


def test_a_model_keeps_a_bounded_number_of_samples_and_among_them_the_lively_ones():
    y, u = (values[:1000] for values in changing_rig(2000))
    identifier = rtsid.Identifier(["y"], ["u"], 0.1)
    identifier.observe_many(y, u)
    for _ in range(2):
        identifier.gap()
        identifier.observe_many(np.random.default_rng(1).normal(50, 0.3, 50_000), np.full(50_000, 50.0))
        model = identifier.model(refine=False)
        identifier = rtsid.Identifier.resume(model)
    assert (identifier.samples, model.trust.ok) == (101_000, True)
    assert len(model.to_bytes()) < 65_536 * 2 * 8 + 50_000
    assert model.gains["y", "u"].value == pytest.approx(1, rel=0.03)


def test_after_a_minute_of_holding_the_model_is_still_trusted(learned):
    after = Motor().run(rtsid.Track({"speed": 300}, model=learned), seconds=60).model
    assert (after.trust.ok, after.samples) == (True, 4000)
    assert gain(after) == pytest.approx(gain(learned), rel=0.03)


def test_ten_short_runs_give_a_model_as_good_as_one_long_run():
    for seed in range(10):
        motor = Motor(noise=5)
        motor.rng = np.random.default_rng(seed)
        motor.run(steps(seed), seconds=1, model="m", save="m")
    pieced, whole = rtsid.load("m"), Motor(noise=5).run(steps(), seconds=10).model
    assert (pieced.samples, pieced.trust.ok) == (500, True)
    errors = [np.abs(step_response(model) - true_step_response()).max() for model in (pieced, whole)]
    assert errors[0] < max(1.5 * errors[1], 2)


def test_the_recording_of_a_resumed_run_gives_its_model(learned, cli):
    result = Motor().run(steps(2), seconds=2, model=learned, record="r")
    assert cli("replay", "r", "--json").json["identical"]
    assert (result.samples, result.model.samples) == (100, 1100)


def test_a_controller_adopts_the_saved_model_and_its_parameters_at_once():
    class Noting:
        step, first = staticmethod(steps()), None

        def adopt(self, model):
            self.first = self.first or model

    def run(controller, seconds, **options):
        rig = rtsid.SimulatedRig(plant := rtsid.plants.Motor(), {"gain": 3, "time_constant": 0.4}, noise=1)
        clock = rtsid.SimulatedClock()
        return rtsid.run(rig, controller, arm=True, seconds=seconds, plant=plant, clock=clock, **options)

    run(controller := Noting(), 0.1, model=run(steps(), 8).model)
    assert controller.first.trust.ok
    assert controller.first.parameters["gain"] == pytest.approx(3, rel=0.05)


def test_a_model_is_saved_while_the_run_goes_on_and_replaced_at_its_end():
    class Hurried(rtsid.SimulatedClock, MonotonicClock):
        """Counts as real, and never sleeps but to let the modeller's process catch up."""

        def sleep_until(self, deadline):
            super().sleep_until(deadline)
            if deadline > 21 and not seen:
                time.sleep(0.4)  # too short for the watchdog
                seen.extend(map(rtsid.load, Path().glob("m")))

    seen = []
    result = Motor(Hurried(), rate_hz=10).run(steps(), seconds=30, save="m")
    assert (seen[0].samples, seen[0].trust.ok, result.fault) == (201, True, None)
    assert Path("m").read_bytes() == result.model.to_bytes()


def test_saves_are_never_more_than_five_minutes_apart():
    keeper = Keeper("m", overwrite=False)
    assert np.diff([time_s for time_s in range(10_000) if keeper.take_turn(time_s)]).max() == 300


@pytest.mark.parametrize(
    ("controller", "seconds", "why"), [(lambda _: [99], 3, "not trusted"), (steps(), 6, "rests on")]
)
def test_a_saved_model_is_not_replaced_by_one_that_knows_less(controller, seconds, why, learned, folder):
    learned.save("m")
    result = Motor().run(controller, seconds=seconds, save="m", overwrite=True)
    assert (Path("m").read_bytes(), result.fault) == (learned.to_bytes(), None)
    (rescued,) = folder.glob("rtsid-*/m")
    assert rescued.read_bytes() == result.model.to_bytes()
    assert why in said(result) and str(rescued) in said(result)


@pytest.mark.parametrize("resumes", [False, True])
def test_the_model_of_a_changed_rig_replaces_the_old_one(resumes, learned, monkeypatch):
    learned.save("m")
    monkeypatch.setattr(scripted_rig, "GAIN", 1.4 * GAIN)
    Motor().run(steps(3), seconds=8, model="m" if resumes else None, save="m", overwrite=True)
    assert gain(rtsid.load("m")) == pytest.approx(1.4 * GAIN, rel=0.03)


def test_a_model_of_a_corner_of_a_curved_rig_knows_less_than_one_of_all_of_it():
    def fitted(low, high):
        rng = np.random.default_rng(0)
        u, y = rng.uniform(low, high, 80).repeat(10), np.full(800, low**2 / 100)
        for k in range(1, 800):
            y[k] = 0.8 * y[k - 1] + 0.002 * u[k - 1] ** 2
        identifier = rtsid.Identifier(["y"], ["u"], 0.1)
        identifier.observe_many(y + rng.normal(0, 0.5, 800), u)
        return identifier.model()

    whole, corner = fitted(0, 100), fitted(20, 40)
    assert "earlier samples worse" in knows_less(corner, whole)
    assert knows_less(whole, corner) is None
    assert knows_less(replace(corner, outputs=("other",)), whole) is None


def test_a_model_without_samples_or_of_another_rate_starts_afresh_and_says_so(learned):
    assert "holds no samples" in said(Motor().run(steps(), seconds=0.2, model=RELEASED))
    result = Motor(rate_hz=20).run(steps(), seconds=0.2, model=learned)
    assert ("are at 50 Hz" in said(result), result.model.samples) == (True, 4)


def test_a_model_of_other_signals_or_a_missing_one_is_refused(learned):
    with pytest.raises(rtsid.InputError, match="the model's outputs are speed, but the rig's are rpm"):
        Motor(outputs=["rpm"]).run(model=learned)
    with pytest.raises(rtsid.InputError, match="cannot read absent"):
        Motor().run(model="absent", save="m")


@pytest.mark.slow
def test_one_command_serves_the_first_start_and_the_next(cli):
    flags = ["--simulate=motor", "--arm", "--track=speed=300", "--model=m", "--save=m", "--seconds=0.2", "--json"]
    first, second = (cli("run", *flags).json for _ in range(2))
    assert (first["fault"], second["fault"]) == (None, None)
    assert rtsid.load("m").samples == first["samples"] + second["samples"]


def test_a_recording_rolls_over_and_is_read_as_one(cli, folder):
    result = Motor().run(steps(), seconds=10, record="run.rec", record_size=0.01)
    sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
    assert {"run.rec", "run.rec.2", "run.rec.4"} <= set(sizes)
    assert max(sizes.values()) < 11_000
    whole, tail = read_recording("run.rec"), read_recording("run.rec.3")
    assert (len(whole.y), whole.notes, whole.gap.sum()) == (result.samples, [], 0)
    assert np.array_equal(tail.y, whole.y[tail.header.samples_before :])
    assert [cli("replay", name, "--json").json["identical"] for name in ("run.rec", "run.rec.3")] == [True, None]


def test_only_the_newest_files_are_kept_if_asked_and_they_are_not_overwritten_unasked(folder):
    (folder / "run.rec.99").write_text("my notes")
    Motor().run(steps(), seconds=10, record="run.rec", record_size=0.01, record_keep=2)
    older, _, _ = sorted(folder.iterdir())
    assert read_recording(older).ending["samples"] == 500
    with pytest.raises(rtsid.InputError, match="exists"):
        Motor().run(record="run.rec")
    Motor().run(record="run.rec", overwrite=True)
    assert {path.name for path in folder.iterdir()} == {"run.rec", "run.rec.99"}


def test_a_fault_that_passes_for_a_change_does_not_undo_the_one_before_it():
    y, u = changing_rig(2400)
    identifier = rtsid.Identifier(["y"], ["u"], 0.1)
    identifier.observe_many(y[:1500], u[:1500])
    known = identifier.model(refine=False).experience
    resumed = rtsid.Identifier(["y"], ["u"], 0.1)
    resumed.recall(msgspec.structs.replace(known, changes=5))
    resumed.observe_many(np.append(y[1500:2000], 0.2 * y[2000:]), u[1500:])
    kept = resumed.before(2000).model(refine=False).experience
    assert (resumed.changes, kept.changes, kept.changed_at) == (6, 5, known.changed_at)
