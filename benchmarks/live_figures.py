"""The live page's figures, in real time: python benchmarks/live_figures.py [viewers] [stop] [day]"""

import asyncio
import contextlib
import os
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from helpers.live_run import chromium, motor_model, tracking, until

import rtsid
from rtsid.logs.recording import read_recording
from rtsid.runtime.result import Status
from rtsid.station.run import LiveRun
from rtsid.station.setup import Setup
from rtsid.station.web import serving

TURNS, TURN_S = 60, 3.0
FRAMES = """async () => {
    const times = [];
    while (times.length < 300) times.push(await new Promise(requestAnimationFrame));
    return times.slice(1).map((time, place) => time - times[place]);
}"""


@contextlib.contextmanager
def served(*flags):
    with tempfile.TemporaryDirectory() as folder:
        model = motor_model(Path(folder, "m"), 50)
        with tracking(folder, model, "--serve", 0, *flags, rate_hz=50) as (run, board):
            yield run, board


def view(run):
    """Asks what the page asks, as often."""
    for _ in range(round(TURN_S / 0.2)):
        due = time.monotonic() + 0.2
        run.request("/api/status"), run.request("/api/history?seconds=20&points=1600")
        time.sleep(max(due - time.monotonic(), 0))


def viewers():
    """Turns with and without viewers alternate within one run, so that both meet the same machine."""
    with served("--record=r") as (run, board), ThreadPoolExecutor(5) as pool:
        os.sched_setscheduler(board._process.pid, os.SCHED_FIFO, os.sched_param(1))  # as if on its own processor
        time.sleep(20)
        marks = []
        for turn in range(TURNS):
            marks.append(run.get("/api/status")["time_s"])
            if turn % 2:
                with socket.create_connection(("127.0.0.1", urlsplit(run.site).port)) as deaf:
                    deaf.sendall(f"GET /?token={run.token} HTTP/1.1\r\nHost: x\r\n\r\n".encode() * 200)
                    list(pool.map(view, [run] * 5))
            else:
                time.sleep(TURN_S)
        ticks = read_recording(run.folder / "r").ticks
    turns = np.searchsorted(marks, ticks["time_s"]) - 1
    for name in ("compute_us", "lateness_us"):
        alone, viewed = (np.quantile(ticks[name][(turns >= 0) & (turns % 2 == odd)], [0.5, 0.99]) for odd in (0, 1))
        print(f"{name}, median and 99%: {alone.round()} alone, {viewed.round()} viewed, {(viewed / alone).round(2)}")


def stop():
    """From just before the click until the board's own input is at its safe value."""
    delays = []
    with chromium() as browser:
        for _ in range(10):
            with served() as (run, board):
                page = browser.new_page()
                page.goto(run.url)
                page.wait_for_selector("figure")
                box = page.locator("#stop").bounding_box()
                until(lambda board=board: board.status().inputs["pwm"])
                started = time.perf_counter()
                page.mouse.click(box["x"] + 9, box["y"] + 9)
                while board.status().inputs["pwm"]:
                    time.sleep(0.001)
                delays.append(time.perf_counter() - started)
                page.close()
    print(f"Stop: safe values after {1e3 * np.median(delays):.0f} ms, and at worst {1e3 * max(delays):.0f} ms")


async def _day(listener, ready, done):
    run, rng = LiveRun(Setup(0, "a day at 50 Hz", Path(), 0, 0, "", ""), print), np.random.default_rng(0)
    run.take(("open", rtsid.Rig(["speed=0:900"], ["pwm=0:255"], 50)))

    def add(time_s, rows):
        goal = 300 + 100 * (time_s // 7200 % 3)
        samples = np.array([0, 0, goal, goal / 4]) + rng.normal(0, [0, 0, 5, 1], (rows, 4))
        status = Status(time_s, 0, 0, 0, True, {}, [], {}, {}, {}, {}, None, (0, 0), "", [], False, {"speed": goal})
        run.take(("update", tuple(status), samples.tobytes(), 0.02, None))

    for time_s in range(10, 86_401, 10):
        add(time_s, 500)
    async with serving(run, listener, "token"):
        ready.set()
        while not done.is_set():
            await asyncio.sleep(0.1)
            add(time_s := time_s + 0.1, 5)


def day():
    listener, ready, done = socket.create_server(("127.0.0.1", 0)), threading.Event(), threading.Event()
    threading.Thread(target=asyncio.run, args=[_day(listener, ready, done)]).start()
    ready.wait()
    with chromium() as browser, contextlib.ExitStack() as stack:
        stack.callback(done.set)
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/?token=token")
        for window in ("20 s", "1 h", "1 day"):
            with page.expect_response(lambda response: "history" in response.url) as answer:
                page.get_by_role("button", name=window).click()
            gaps, answer = page.evaluate(FRAMES), answer.value
            fetched = f"{len(answer.body()) / 1e3:.0f} kB in {answer.request.timing['responseEnd']:.0f} ms"
            print(f"{window}: {fetched}; {1e3 / np.mean(gaps):.0f} frames a second, the longest {max(gaps):.0f} ms")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (viewers, stop, day)}
    for name in sys.argv[1:] or checks:
        checks[name]()
