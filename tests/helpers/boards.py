"""Boards in this process, on a simulated clock, behind the real serial adapter."""

import math
import random
import re
from collections import deque
from contextlib import contextmanager, nullcontext, redirect_stdout
from unittest import mock

import tclab

import rtsid
from rtsid.adapters.connect import serial_adapter
from rtsid.emulator import EmulatedPort
from rtsid.runtime.clock import SimulatedClock

MOTOR = {"outputs": ["speed"], "inputs": ["pwm=0:255"]}


def quick_models():
    """Refining the final model takes most of a short run's time, and tells nothing of the link."""
    model = rtsid.Identifier.model
    return mock.patch.object(rtsid.Identifier, "model", lambda self, **_: model(self, refine=False))


class TappedPort(EmulatedPort):
    """Keeps what was written, and takes at most `room` more bytes."""

    room = math.inf

    def __init__(self, bench, clock):
        super().__init__(bench, clock)
        self.writes = []

    def write(self, data):
        data = data[: min(len(data), self.room)]
        self.room -= len(data)
        taken = super().write(data)
        self.writes += [(self.now(), data)] if data else []
        return taken

    @property
    def written(self):
        return b"".join(data for _, data in self.writes)


class Link:
    def __init__(self, bench, **settings):
        self.bench, self.clock = bench, SimulatedClock()
        self.port = TappedPort(bench, self.clock)
        self.adapter = serial_adapter(self.port, **settings)

    def run(self, controller=None, refine=False, **options):
        with nullcontext() if refine else quick_models():
            return rtsid.run(self.adapter, controller, clock=self.clock, **{"arm": controller is not None} | options)

    def listen(self, seconds):
        self.port.sleep(seconds)
        return self.adapter.read()


@contextmanager
def plugged_in(board):
    """Whichever port `rtsid run` names, it finds this board there, on a simulated clock."""
    clock = SimulatedClock()
    port = TappedPort(board, clock)
    with (
        mock.patch("rtsid.adapters.connect.SerialPort", lambda name, baud: port),
        mock.patch("rtsid.cli.running.run", lambda *a, **k: rtsid.run(*a, **k | {"clock": clock, "realtime": False})),
    ):
        yield port


class Script:
    """A board that sends each of (time, bytes), and prints what `answer` makes of each message."""

    plugged, plugs, answer = True, 0, None

    def __init__(self, script):
        self.script, self._sent = deque(script), b""

    @classmethod
    def printing(cls, lines, rate_hz=50, start_s=0.1):
        return cls((start_s + k / rate_hz, f"{line}\r\n".encode()) for k, line in enumerate(lines))

    @property
    def next_event_s(self):
        return self.script[0][0] if self.script else math.inf

    def advance(self, now):
        while self.next_event_s <= now:
            self._sent += self.script.popleft()[1]

    def receive(self, data):
        self._sent += f"{self.answer(data)}\r\n".encode() if self.answer else b""

    def take(self):
        sent, self._sent = self._sent, b""
        return sent


def said(result):
    return " ".join(text for _, text in result.events)


def steps(sample):
    """A fixed run of levels, each held for 0.4 s."""
    return [40 + 200 * (int(sample.time_s / 0.4) ** 2 * 0.618 % 1)]


class TclabBoard(Script):
    """The TCLab firmware's commands, around the tclab package's simulator. It is deaf while it boots."""

    def __init__(self):
        super().__init__([])
        random.seed(0)  # the simulator's noise
        with redirect_stdout(None):
            self.model = tclab.TCLabModel(synced=False)
        self.model.tlast, self._now, self._rest = 0.0, 0.0, b""

    def advance(self, now):
        self._now = now
        self.model.update(now)

    def receive(self, data):
        *lines, self._rest = re.split(rb"[\r\n]", self._rest + data * (self._now > 1.5))
        for line in filter(None, lines):
            self._sent += f"{self._answer(*line.decode().upper().split())}\r\n".encode()

    def _answer(self, word, value="0"):
        if word == "VER":
            return "TCLab Firmware 1.4.0 Arduino Uno"
        if word in ("T1", "T2"):
            return f"{getattr(self.model, word):.2f}"
        if word in ("Q1", "Q2", "R1", "R2"):
            return f"{getattr(self.model, 'Q' + word[1])(float(value) if word[0] == 'Q' else None):.2f}"
        self.model.Q1(0), self.model.Q2(0)  # whatever the firmware does not know stops it
        return "Stop"
