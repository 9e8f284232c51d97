from pathlib import Path

import pytest
from scripted_rig import Motor, steps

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
