import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import rtsid
from rtsid.adapters.simulated import SimulatedRig
from rtsid.control.excite import Excite
from rtsid.logs import fit
from rtsid.plants import find
from rtsid.runtime.clock import SimulatedClock

MOTOR = Path(__file__).parents[2] / "examples" / "motor.csv"
SIGNALS = ("--inputs", "pwm", "--outputs", "speed")
OF_A_MODEL = {"Model", "Step response", "Frequency response", "Steady state", "Poles"}
OF_SAMPLES = {"Free run", "Residuals", "Residual tests", "Partition", "Data"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.texts = html, [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data.strip())

    @property
    def sections(self):
        return set(re.findall("<h2>(.*)</h2>", self.html))


@pytest.fixture
def report(cli, tmp_path):
    def make(*arguments):
        outcome = cli("report", *arguments, "--to", tmp_path / "report.html", "--overwrite")
        assert outcome.status == 0, outcome.err
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return make


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "motor.model"
    fit(MOTOR, plant=find("motor")).model.save(path)
    return path


def test_a_log_shows_its_data_and_its_model_and_needs_nothing_else(report):
    page = report(MOTOR, *SIGNALS)
    assert page.sections == OF_A_MODEL | OF_SAMPLES
    assert "Trusted." in page.texts
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert not re.search(r"url\(|@import|\bnan\b", page.html)


def test_a_log_without_named_signals_shows_its_data(report):
    page = report(MOTOR)
    assert page.sections == {"Data"}
    assert "--outputs" in page.html


def test_a_model_shows_its_parameters_with_their_intervals(report, model):
    page = report(model)
    low, high = rtsid.load(model).discerned["gain"]["interval"]
    assert page.sections - {"Partition"} == OF_A_MODEL | {"Parameters", "Free run", "Residuals", "Residual tests"}
    assert f"{low:.4g} to {high:.4g}" in page.texts


def test_a_model_is_compared_with_another_log(report, model):
    page = report(model, "--validate", MOTOR)
    assert page.sections >= {"Free run", "Residuals"}
    assert "did not learn from this file" in page.html


def test_a_recording_shows_its_events_and_timing(report, tmp_path):
    plant, path = find("motor"), tmp_path / "run.rec"
    rig = SimulatedRig(plant, noise=2)
    run = rtsid.run(rig, Excite(), arm=True, seconds=10, plant=plant, clock=SimulatedClock(), record=path)
    page = report(path)
    assert page.sections >= OF_SAMPLES | {"Parameters", "Events", "Timing"}
    assert run.events[0][1] in page.texts


def test_an_untrusted_model_gives_its_reasons(report, tmp_path):
    log = tmp_path / "short.csv"
    log.write_text("".join(MOTOR.read_text().splitlines(keepends=True)[:4]))
    page = report(log, *SIGNALS)
    assert {"Not trusted.", *fit(log, "speed", "pwm").model.trust.reasons} <= set(page.texts)


def test_names_stay_text(report, tmp_path):
    output, cause = "<script>alert(1)</script>", "a'><b onclick=x>{{7*7}}&amp"
    log = tmp_path / "<i>.csv"
    log.write_text(MOTOR.read_text().replace("pwm,speed", f"{cause},{output}\n<u>hello</u>"))
    page = report(log, "--inputs", cause, "--outputs", output)
    assert {output, cause, "<i>.csv"} <= set(page.texts)
    assert not {"script", "i", "u"} & set(page.tags)
    assert "onclick" not in dict(page.attributes)


def test_a_long_log_gives_a_small_page(report, tmp_path):
    np.savetxt(tmp_path / "long.txt", np.random.default_rng(0).normal(size=(100_000, 2)), "%.3f")
    assert len(report(tmp_path / "long.txt").html) < 60_000


def test_a_report_replaces_only_an_earlier_report(cli, tmp_path, model):
    log = Path(shutil.copy(MOTOR, tmp_path))
    assert cli("report", log).status == 0
    assert cli("report", log).status == 0
    assert "<svg" in (tmp_path / "motor.html").read_text(encoding="utf-8")
    (tmp_path / "motor.html").write_text("a page of my own")
    assert "--overwrite" in cli("report", log).err
    assert "files to read" in cli("report", log, "--to", log, "--overwrite").err
    assert "--lags does not apply" in cli("report", model, "--lags", 2).err


def test_a_browser_lays_it_out_on_a_narrow_screen(report, tmp_path):
    browser = os.environ.get("RTSID_BROWSER") or shutil.which("chromium") or pytest.skip("chromium is not installed")
    measure = """<script>
        const drawn = [...document.querySelectorAll("figure")].map(figure => {
            const plot = figure.querySelector(".plot").getBoundingClientRect();
            const line = figure.querySelector("path:last-of-type").getBoundingClientRect();
            return plot.width > 150 && plot.height > 60 && line.left >= plot.left - 2 && line.right <= plot.right + 2;
        });
        document.title = [drawn.length > 8, drawn.every(Boolean), document.body.scrollWidth <= innerWidth];
    </script>"""
    html = report(MOTOR, *SIGNALS).html.replace("default-src 'none';", "")
    (tmp_path / "measured.html").write_text(html + measure, encoding="utf-8")
    quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags = ["--headless", "--disable-gpu", "--disable-quic", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]
    where = [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=500,900", (tmp_path / "measured.html").as_uri()]
    shown = subprocess.run([browser, *flags, "--dump-dom", *where], capture_output=True, text=True, check=True)
    assert "<title>true,true,true</title>" in shown.stdout
