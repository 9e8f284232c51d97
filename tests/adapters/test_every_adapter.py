"""What the loop relies on, whichever adapter it has."""

import math
from contextlib import ExitStack
from typing import NamedTuple

import pytest
from helpers.boards import MOTOR, Link, TclabBoard
from helpers.devices import DEVICES, MOSQUITTO
from helpers.uno import Uno, needs_avr

from rtsid.adapters.base import Adapter
from rtsid.adapters.simulated import SimulatedRig
from rtsid.emulator import Bench
from rtsid.plants import Motor
from rtsid.runtime.clock import Clock, MonotonicClock, SimulatedClock


class Case(NamedTuple):
    adapter: Adapter
    clock: Clock

    def tick(self, count, command=None):
        readings, deadline = [], self.clock.now()
        for _ in range(count):
            deadline += self.adapter.rig.dt
            deadline = self.adapter.wait(deadline) if self.adapter.paced else deadline
            readings += self.adapter.read()
            if command:
                self.adapter.write(command)
        return readings


def serial(board, **settings):
    link = Link(board, **settings)
    return Case(link.adapter, link.clock)


CASES = {
    "simulated": lambda: Case(SimulatedRig(Motor()), SimulatedClock()),
    "text": lambda: serial(Bench(), **MOTOR),
    "text without inputs": lambda: serial(Bench(echo=False), **MOTOR),
    "framed": lambda: serial(Bench(protocol="framed")),
    "tclab": lambda: serial(TclabBoard(), protocol="tclab", rate_hz=0.1),
    "Motor.ino": lambda: serial(Uno("Motor")),
    "TextLines.ino": lambda: serial(Uno("TextLines"), **MOTOR, rate_hz=50),
}


NETWORKS = ["tcp text", "udp framed", "can", "mqtt", "modbus"]


def marks(name):
    needs = [needs_avr] * (".ino" in name) + [pytest.mark.skip("needs mosquitto")] * (name == "mqtt" and not MOSQUITTO)
    return needs + [pytest.mark.realtime] * (name in NETWORKS)


@pytest.fixture(params=[pytest.param(name, marks=marks(name)) for name in [*CASES, *NETWORKS]])
def case(request, tmp_path):
    with ExitStack() as stack:
        if request.param in CASES:
            case = CASES[request.param]()
        else:
            case = Case(stack.enter_context(DEVICES[request.param](tmp_path)).adapter(), MonotonicClock())
        case.adapter.open()
        case.adapter.read()
        yield case
        case.adapter.close()
        case.adapter.close()


def test_it_rests_until_armed_and_gives_one_whole_reading_a_tick(case):
    rig, readings = case.adapter.rig, case.tick(15)
    punctual = isinstance(case.clock, SimulatedClock)  # a busy machine holds a device in real time up
    assert len(readings) == pytest.approx(15, abs=1 if punctual else 10)
    for reading in readings:
        assert len(reading.y) == len(rig.outputs) and all(map(math.isfinite, reading.y))
        assert reading.y == pytest.approx(readings[0].y, abs=1 if punctual else 8)
        assert reading.u is None or len(reading.u) == len(rig.inputs)
        assert not (reading.gap and punctual)
    if readings[0].time_s is not None:
        assert readings[-1].time_s - readings[0].time_s == pytest.approx((len(readings) - 1) * rig.dt, rel=0.01)


def test_a_command_moves_the_rig_and_is_reported_and_a_safe_stop_lets_it_fall_back(case):
    adapter, rest = case.adapter, case.tick(5)[-1].y[0]
    command = [0.8 * signal.high for signal in adapter.rig.driven]
    adapter.arm()
    driven = case.tick(20, command)[-1]
    assert driven.y[0] > rest + 10
    assert driven.u in (None, [None], pytest.approx(command))
    adapter.safe_stop()
    adapter.safe_stop()
    assert case.tick(30)[-1].y[0] - rest < 0.5 * (driven.y[0] - rest)
    assert not adapter.disarmed


def test_closing_needs_no_opening(tmp_path):
    for name in NETWORKS:
        DEVICES[name](tmp_path).adapter().close()
    for name in ("simulated", "text", "framed", "tclab"):
        adapter = CASES[name]().adapter
        adapter.close()
        assert not adapter.events
