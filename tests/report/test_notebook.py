import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.scripted_rig import Motor, steps

import rtsid

NAME = "<script>speed</script>"


@pytest.fixture(scope="module")
def result():
    step = steps()
    return Motor(outputs=[NAME]).run(lambda sample: step(sample) if sample.time_s < 6 else None, seconds=7)


def test_a_model_shows_its_report_without_a_page_of_its_own(result):
    html = result.model._repr_html_()
    assert all(part in html for part in ("Trusted.", "<svg", "Free run", "&lt;script&gt;speed"))
    assert not any(part in html for part in ("<script", "<html", "<body", "body {", ":root", " id="))


def test_a_result_adds_its_fault_its_signals_and_its_events(result):
    html = result._repr_html_()
    assert all(part in html for part in ("ended with a fault: the controller returned None", "The run", "301 ticks"))
    assert "<script" not in html


def test_a_fit_and_a_run_without_a_sample_show_themselves():
    assert "Trusted." in rtsid.logs.fit(Path(__file__).parents[2] / "examples/motor.csv", "speed", "pwm")._repr_html_()
    assert "no reading" in Motor(report=lambda *_: []).run()._repr_html_()


@pytest.fixture(scope="module")
def frame():
    plant, rng = rtsid.plants.Motor(), np.random.default_rng(0)
    pwm = rng.uniform(40, 255, 30).repeat(15)
    return pd.DataFrame(
        {"pwm": pwm, "note": "a", "speed": plant.simulate([0], pwm[:, None])[:, 0] + rng.normal(0, 1, 450)}
    )


def test_a_gain_and_a_parameter_answer_alike(frame):
    identifier, discerner = rtsid.Identifier(["speed"], ["pwm"], 0.02), rtsid.Discerner(rtsid.plants.Motor())
    for estimator in (identifier, discerner):
        estimator.observe_many(frame)
    for gain in (identifier.model().gains["speed", "pwm"], pickle.loads(pickle.dumps(discerner.estimates()))["gain"]):
        assert float(gain) == gain.value == gain["value"] == pytest.approx(4, rel=0.02)
        assert gain.interval == gain["interval"] == (gain.low, gain.high) == (gain["low"], gain["high"])
        assert (gain.value in gain, 5 in gain, str(gain)) == (
            True,
            False,
            "{:.4g} ({:.4g} to {:.4g})".format(gain.value, *gain.interval),
        )
    assert json.loads(json.dumps(discerner.estimates()))["gain"]["value"] == discerner.parameters["gain"]


@pytest.mark.parametrize("make", [rtsid.Discerner, rtsid.CDN.published])
def test_an_estimator_takes_a_data_frame_by_name_and_its_copy_goes_on_alike(make, frame):
    by_place = make(rtsid.plants.Motor())
    by_name = copy.deepcopy(by_place)
    expected = by_place.observe_many(frame.speed.to_numpy(), frame.pwm.to_numpy())
    by_name.observe_many(frame[:200])
    assert np.array_equal(pickle.loads(pickle.dumps(by_name)).observe_many(frame[200:]), expected[200:])
    with pytest.raises(rtsid.InputError, match='no column "pwm"'):
        by_name.observe_many(frame[["speed"]])


@pytest.mark.parametrize("make", [rtsid.RLS, rtsid.IMTI])
def test_a_learner_takes_data_frames(make, frame):
    learner = make(1)
    learner.learn_many(frame[["pwm"]], 2 * frame.pwm)
    assert learner.predict_many(frame[["pwm"]])[:, 0] == pytest.approx(2 * frame.pwm.to_numpy(), rel=1e-3)
