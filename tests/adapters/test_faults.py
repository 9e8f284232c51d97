"""Each fault of a link, through the real loop, on both protocols."""

import gc
import math
import resource
import sys
from contextlib import contextmanager, nullcontext, suppress

import numpy as np
import pytest
from helpers.boards import MOTOR, Link, said, steps

import rtsid
from rtsid.adapters.connect import serial_adapter
from rtsid.emulator import Bench, EmulatedPort, Fault
from rtsid.emulator.faults import FaultKind
from rtsid.logs.recording import read_recording
from rtsid.runtime.clock import SimulatedClock

both = pytest.mark.parametrize("protocol", ["text", "framed"])


def run(protocol, fault, tmp_path, seconds=8, outputs=("speed",), **options):
    """Also returns the recording, and the board's input at each tick."""
    link = Link(
        Bench(protocol=protocol, noise=1, faults=[fault], **options), **MOTOR | {"outputs": outputs}, rate_hz=50
    )
    applied, read = [], link.adapter.read

    def watch():
        readings = read()
        applied.append((link.clock.now(), link.bench.status().inputs["pwm"]))
        return readings

    link.adapter.read = watch
    result = link.run(steps, seconds=seconds, record=tmp_path / "run.rtsid")
    link.bench.advance(link.clock.now() + 0.03)
    assert link.bench.status().inputs == {"pwm": 0}
    return link, result, read_recording(tmp_path / "run.rtsid"), applied


def off_from(applied, time_s):
    before, after = ([pwm for at_s, pwm in applied if (at_s >= time_s) == late] for late in (False, True))
    return any(before) and len(after) > 5 and not any(after)


@both
@pytest.mark.parametrize("kind", ["garbage", "cut", "endless"])
def test_a_burst_of_damage_is_dropped_and_counted_and_the_run_goes_on(protocol, kind, tmp_path):
    link, result, recording, _ = run(protocol, f"{kind}@4+0.3", tmp_path)
    assert result.fault is None
    assert sum(link.adapter.counts.values()) > 0
    assert recording.y.min() > -5 and recording.y.max() < 1000
    assert result.model.time_constants[0].value == pytest.approx(0.2, rel=0.05)


@both
def test_lost_samples_are_a_gap(protocol, tmp_path):
    _, result, recording, _ = run(protocol, "silence@4+0.2", tmp_path)
    assert result.fault is None
    assert recording.gap[1:].sum() == 1


@both
def test_samples_that_come_late_and_at_once_are_all_learned(protocol, tmp_path):
    _, result, recording, _ = run(protocol, "stall@4+0.3", tmp_path)
    assert result.fault is None
    assert np.diff(recording.time_s) == pytest.approx(0.02)


def test_flipped_bits_never_reach_a_model_or_an_actuator_over_frames(tmp_path):
    link, result, recording, applied = run("framed", "corrupt@4+0.06", tmp_path)
    assert (result.fault, link.adapter.counts["lost samples"]) == (None, 3)
    assert max(pwm for _, pwm in applied) <= 240
    assert np.abs(np.diff(recording.y[:, 0])).max() < 300


@both
@pytest.mark.parametrize("kind", ["silence", "nan", "endless"])
def test_a_silent_sensor_makes_the_outputs_safe_for_good_and_is_named(protocol, kind, tmp_path):
    _, result, _, applied = run(protocol, f"{kind}@4+2", tmp_path)
    assert '"speed"' in result.fault
    assert off_from(applied, 4.6)


@both
@pytest.mark.parametrize(("fault", "seconds"), [("spike@4", 8), ("stuck@20+9", 28)])
def test_a_sensor_that_is_out_of_range_or_stuck_is_named(protocol, fault, seconds, tmp_path):
    link, result, _, _ = run(protocol, fault, tmp_path, seconds, outputs=["speed=-50:1100"])
    assert '"speed"' in result.fault
    assert link.clock.now() < seconds - 2


@both
@pytest.mark.parametrize("fault", ["unplug@3+2", "unplug@3+0.05", "reset@3+1.5", "reset@3+0.03"])
def test_a_pulled_cable_or_a_reset_gives_a_gap_and_a_reconnect_still_disarmed(protocol, fault, tmp_path):
    _, result, recording, applied = run(protocol, fault, tmp_path)
    assert ("is back, disarmed" if "unplug" in fault else "has been reset") in said(result)
    assert result.fault
    assert recording.gap[1:].sum() >= 1
    assert np.all(np.diff(recording.time_s) > 0)
    assert recording.time_s[-1] > 6
    assert off_from(applied, 3.45 + Fault.parse(fault).seconds)


def test_a_framed_board_goes_safe_by_itself_while_the_cable_is_out(tmp_path):
    assert off_from(run("framed", "unplug@3+2", tmp_path)[3], 3.11)


@both
def test_time_stays_even_when_the_boards_clock_wraps(protocol, tmp_path):
    _, result, recording, _ = run(protocol, "garbage@99", tmp_path, 3, clock_start_us=2**32 - 1_000_000)
    assert np.diff(recording.time_s) == pytest.approx(0.02)
    assert not recording.gap[1:].any()
    assert result.fault is None


@contextmanager
def small_disk():
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


class Audit(EmulatedPort):
    """Checks every write, and keeps nothing."""

    may_write, commands = False, 0

    def write(self, data):
        before = self.bench.status()
        taken = super().write(data)
        after = self.bench.status()
        self.commands += after.commands > before.commands
        self.faults += [data] if not self.may_write or not 0 <= after.inputs["power"] <= 80 else []
        self.arms += after.armed and not before.armed
        return taken


@pytest.mark.slow
def test_a_day_of_faults_has_no_command_past_the_limits_or_while_disarmed_and_no_growth_in_memory(
    tmp_path, monkeypatch
):
    """Any grave fault disarms a run for good, so the day is one run after another on the same board."""
    rng, clock, day_s = np.random.default_rng(0), SimulatedClock(), 86_400
    times = np.sort(rng.uniform(0, day_s, 150))
    faults = [Fault(kind, at_s, rng.uniform(1, 30)) for kind, at_s in zip(list(FaultKind) * 99, times, strict=False)]
    bench = Bench("heater", "framed", rate_hz=0.25, noise=0.1, drift=0.003, faults=faults, timeout_s=15)
    port, endings, blocks = Audit(bench, clock), [], []
    port.faults = []
    blank = rtsid.Identifier(["temperature"], ["power"], dt=4).model()
    monkeypatch.setattr(rtsid.Identifier, "model", lambda *_, **__: blank)  # snapshots would take five times the rest

    def wild(sample):
        if rng.random() < 0.002:
            raise ZeroDivisionError
        if rng.random() < 0.002:
            port.sleep(20)
        return math.nan if rng.random() < 0.001 else rng.normal(40, 100)

    while clock.now() < day_s:
        port.may_write, port.arms = rng.random() < 0.8, 0
        record = tmp_path / f"{clock.now():.0f}.rtsid" if rng.random() < 0.1 else None
        adapter = serial_adapter(port, inputs=["power=0:80"], rate_hz=0.25)
        # A run may begin during a fault, and fail to start.
        with suppress(rtsid.InputError, rtsid.RigError), small_disk() if record else nullcontext():
            endings.append(said(rtsid.run(adapter, wild, arm=port.may_write, seconds=1800, clock=clock, record=record)))
        assert port.arms <= port.may_write
        port.sleep(16)
        bench.advance(clock.now())
        assert bench.status().inputs == {"power": 0}
        if clock.now() > day_s * (len(blocks) + 1) / 2:
            gc.collect()
            blocks.append(sys.getallocatedblocks())

    assert not port.faults
    assert port.commands > 5000
    for cause in ("ZeroDivisionError", "nan", "no command for", "is back", "has been reset", "no reading", "too large"):
        assert any(cause in ending for ending in endings), cause
    assert blocks[1] - blocks[0] < 1000  # from noon to midnight, in 10,000 ticks
