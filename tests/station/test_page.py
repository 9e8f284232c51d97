import os
import re
import shutil
import signal

import pytest
from helpers.live_run import Run, chromium, tracking, until
from playwright.sync_api import expect

import rtsid

PATIENCE_MS = 120_000
BOARD = """
import rtsid

class Board(rtsid.Adapter):
    def __init__(self):
        super().__init__(rtsid.Rig([rtsid.Signal('<img src=x onerror="window.ran=1">'), "__proto__"], ["u=0:1"], 10))

    def read(self):
        return [rtsid.Reading([1.0, 2.0])]

    def write(self, command):
        pass

class Own:
    setpoints = {'<img src=x onerror="window.ran=1">': 1}

    def step(self, sample):
        return [0]
"""
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    if not (os.environ.get("RTSID_BROWSER") or shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with chromium() as browser:
        yield browser


def open_page(browser, run, width=1280, height=720):
    page, errors = browser.new_page(viewport={"width": width, "height": height}), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: request.url.startswith((run.site, "data:")) or errors.append(request.url))
    page.goto(run.url)
    return page, errors


@pytest.mark.realtime
@pytest.mark.parametrize("size", [(360, 640), (1280, 720)], ids=["phone", "laptop"])
def test_steer_reload_and_stop(size, browser, folder, model):
    with tracking(folder, model, "--serve", 0) as (run, board):
        page, errors = open_page(browser, run, *size)
        expect(page.locator("#armed")).to_have_text("ARMED")
        page.get_by_label("speed").fill("950")
        page.get_by_role("button", name="Set").click()
        expect(page.locator("#refusal")).to_contain_text("outside -50:900")
        page.get_by_label("speed").fill("450")
        page.keyboard.press("Enter")
        until(lambda: abs(board.status().outputs["speed"] - 450) < 5)

        page.reload()
        expect(page.get_by_label("speed")).to_have_value("450")
        expect(page.locator("#events")).to_contain_text("is now 450")
        expect(page.locator("#trust")).to_contain_text("Trusted")
        for key in ("measured", "set-point", "model", "plan", "limits -50 to 900"):
            expect(page.locator("figure").first).to_contain_text(key)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        page.mouse.wheel(0, 5000)
        stop = page.get_by_role("button", name="Stop")
        expect(stop).to_be_in_viewport(ratio=1)
        assert min(stop.bounding_box()[side] for side in ("width", "height")) >= 60
        stop.click()
        expect(page.locator("#alarm")).to_have_text("The run has ended, and drives nothing.")
        assert (run.process.wait(), board.status().inputs, errors) == (0, {"pwm": 0}, [])
        page.close()


@pytest.mark.realtime
def test_names_stay_text_and_a_lost_run_is_plain(browser, folder):
    (folder / "board.py").write_text(BOARD)
    with Run(folder, "--adapter=board.py:Board", "--controller=board.py:Own", "--arm", "--serve", 0) as run:
        page, errors = open_page(browser, run)
        alarm = page.locator("#alarm")
        page.locator("input").fill("2")
        page.keyboard.press("Enter")
        for place in ("#charts", "#setpoints", "#events"):
            expect(page.locator(place)).to_contain_text('<img src=x onerror="window.ran=1">')
        expect(page.locator("#charts")).to_contain_text("__proto__ 2")
        assert (page.locator("img").count(), page.evaluate("window.ran")) == (0, None)

        page.context.set_offline(True)
        expect(alarm).to_contain_text("Lost the run")
        page.context.set_offline(False)
        expect(alarm).to_be_hidden()

        run.process.send_signal(signal.SIGSTOP)
        try:
            expect(alarm).to_contain_text("The loop has been silent")
        finally:
            run.process.kill()
        expect(alarm).to_contain_text(re.compile("has died, so check the rig|Lost the run"))
        assert errors == []


@pytest.mark.realtime
def test_a_stop_that_does_not_arrive_says_so(browser, folder):
    with Run(folder, "--simulate=motor", "--rate=10", "--serve", 0) as run:
        page, _ = open_page(browser, run)
        expect(page.locator("#armed")).to_have_text("not armed")
        page.context.set_offline(True)
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#alarm")).to_contain_text("The stop did not reach the run")


def test_in_a_notebook_the_report_is_drawn_and_styles_nothing_else(browser, model):
    page = browser.new_page()
    page.set_content(f"<h1>Notes</h1>{rtsid.load(model)._repr_html_()}")
    expect(page.locator("path.model").first).to_have_css("stroke", "rgb(11, 102, 208)")
    expect(page.locator("h1").first).to_have_css("font-size", "32px")
