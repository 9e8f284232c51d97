"""`rtsid run` in a process of its own, against an emulated motor, with the ways in which a user reaches it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np

import rtsid
from rtsid.emulator import Emulator

RATE_HZ = 20


def until(condition, patience_s=120):
    give_up = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.02)
    return found


def motor_model(path, rate_hz=RATE_HZ):
    """So that a run holds its set-point from the first tick."""
    plant, rng = rtsid.plants.Motor().replace(dt=1 / rate_hz), np.random.default_rng(0)
    u = rng.uniform(0, 255, 40).repeat(10)[:, None]
    identifier = rtsid.Identifier(["speed"], ["pwm"], plant.dt)
    identifier.observe_many(plant.simulate([0], u) + rng.normal(0, 2, u.shape), u)
    identifier.model().save(path)
    return path


class Run:
    """Its temporary folder is `folder`, so it is the only run that is found there."""

    def __init__(self, folder, *flags, environment=(), **options):
        self.folder, self._log = Path(folder), Path(folder, f"{time.monotonic_ns()}.log")
        line = [sys.executable, "-P", "-m", "rtsid", "run", *map(str, flags)]
        environment = os.environ | {"TMPDIR": str(folder)} | dict(environment)
        with self._log.open("w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options
            self.process = subprocess.Popen(line, cwd=folder, env=environment, **options)
        self.socket = self.folder / f"rtsid-{os.getuid()}" / str(self.process.pid)
        until(lambda: self.socket.exists() or self.process.poll() is not None)
        if "--serve" in flags:
            self.url = until(lambda: [word for word in self.printed.split() if word.startswith("http://")])[0]
            self.site, self.token = self.url.split("/?token=")

    @property
    def printed(self):
        return self._log.read_text()

    def request(self, route, body=None, headers=None):
        """The status, the content and the headers. By default it sends the token."""
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = direct.open(urllib.request.Request(self.site + route, content, headers), timeout=120)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read(), response.headers

    def get(self, route):
        status, content, _ = self.request(route)
        assert status == 200, content
        return json.loads(content)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()


@contextlib.contextmanager
def tracking(folder, model, *flags, rate_hz=RATE_HZ, **options):
    """A run that holds the speed at 300, and its board."""
    with Emulator("motor", "framed", noise=1, rate_hz=rate_hz, timeout_s=5) as board:
        rig = ["--port", board.port, "--outputs=speed=-50:900", "--arm", "--track=speed=300", f"--model={model}"]
        with Run(folder, *rig, *flags, **options) as run:
            until(lambda: board.status().commands > 5)
            yield run, board


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = os.environ.get("RTSID_BROWSER") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
