"""The host's side of the framed protocol."""

import math
import re

import msgpack
import numpy as np
import pytest
from helpers.boards import Link, Script, said

from rtsid.adapters import frames
from rtsid.adapters.frames import Greeting, Role, Sample, encode
from rtsid.emulator import Bench
from rtsid.errors import InputError
from rtsid.rig import Signal

SIGNALS = [
    (Role.OUTPUT, "angle", "rad", -math.inf, math.inf, 0.0),
    (Role.OUTPUT, "counts", "", 0.0, 1e4, 0.0),
    (Role.INPUT, "left", "V", -0.3, 0.3, 0.1),
    (Role.INPUT, "right", "V", -6.0, 6.0, 0.0),
]


def describing(signals, start_s=0.0):
    greetings = b"".join(encode(Greeting(1, 20_000, 100_000, len(signals), i, *s)) for i, s in enumerate(signals))
    values = [[float(k * place) for place in range(len(signals))] for k in range(20)]
    return [(start_s + 0.02 * k, greetings + encode(Sample(k, 20_000 * k, 0, values[k]))) for k in range(1, 20)]


def opened(described=SIGNALS, **settings):
    link = Link(Script(describing(described)), **settings)
    link.adapter.open()
    return link


def test_the_board_describes_the_rig():
    rig = opened().adapter.rig
    assert rig.outputs == (Signal("angle", unit="rad"), Signal("counts", 0, 1e4))
    assert rig.inputs == rig.driven == (Signal("left", -0.3, 0.3, 0.1, "V"), Signal("right", -6, 6, 0, "V"))
    assert rig.rate_hz == 50


def test_flags_choose_signals_and_narrow_limits_but_never_widen_them():
    link = opened(outputs=["speed"], inputs=["RIGHT=-2:60"], signals=["speed=rate(counts)"])
    assert link.adapter.rig.inputs == (Signal("right", -2, 6, 0, "V"),)
    assert link.listen(0.1)[-1].y == [50]
    link.adapter.arm()
    link.adapter.write([1.5])
    assert frames.FrameReader().feed(link.port.written)[0].values == pytest.approx([0.1, 1.5])


@pytest.mark.parametrize(("low", "inputs"), [(60.0, []), (0.0, ["pwm=60:255"])])
def test_a_boards_safe_value_is_kept_where_it_lies_outside_the_limits(low, inputs):
    link = opened([SIGNALS[0], (Role.INPUT, "pwm", "", low, 255.0, 0.0)], inputs=inputs)
    assert link.adapter.rig.inputs == (Signal("pwm", 60, 255, 0),)


def test_with_a_controller_on_the_board_the_host_drives_the_dither_and_the_model_gets_the_actuator():
    pid = [SIGNALS[0], (Role.OBSERVED, "pwm", "", -math.inf, math.inf, 0.0), (Role.COMMAND, "dither", "", -9, 9, 0)]
    rig = opened(pid, inputs=["dither=-1:1"]).adapter.rig
    assert (rig.inputs, rig.driven) == ((Signal("pwm"),), (Signal("dither", -1, 1, 0),))


@pytest.mark.parametrize(
    ("signals", "settings", "message"),
    [
        (SIGNALS, {"outputs": ["rpm"]}, 'has "angle" and "counts", but no "rpm"'),
        (SIGNALS, {"inputs": ["left=1:2"]}, 'limits "left" to -0.3:0.3'),
        (SIGNALS, {"inputs": ["right=-1:1:1"]}, "is set by the board"),
        (SIGNALS, {"start": ["GO"]}, "--start is only for text lines"),
        (SIGNALS + SIGNALS[:1], {}, "the same name"),
        (SIGNALS[2:], {}, "no output"),
        ([SIGNALS[0], (Role.INPUT, "pwm", "", 0.0, math.inf, 0.0)], {}, "finite limits"),
        ([SIGNALS[0], (Role.INPUT, "pwm", "", 1.0, 2.0, math.nan)], {}, "safe value"),
    ],
)
def test_a_misfit_gets_one_message(signals, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        opened(signals, **settings)


def test_a_later_version_of_the_protocol_is_named():
    with pytest.raises(InputError, match="version 2"):
        Link(Script([(0.1, frames.wrap(msgpack.packb([0, 2, {"anything": 1}])))])).adapter.open()


def test_a_board_that_becomes_another_rig_ends_the_run():
    result = Link(Script(describing(SIGNALS) + describing(SIGNALS[:3], 0.4))).run(seconds=2)
    assert "another rig" in result.fault


@pytest.mark.parametrize("drift", [-0.005, 0.005])
def test_over_three_hours_the_command_follows_its_sample_at_once_and_the_clock_never_jumps(drift):
    link = Link(Bench("heater", "framed", rate_hz=0.5, drift=drift, timeout_s=10, clock_start_us=2**32 - 10**7))
    adapter, stamps, ages = link.adapter, [], []
    adapter.open()
    adapter.read()
    adapter.arm()
    deadline = link.clock.now() + 0.7  # out of phase
    for _ in range(5400):
        deadline = adapter.wait(deadline + 2)
        stamps += [reading.time_s for reading in adapter.read()]
        ages.append(adapter.age_s)
        adapter.write([50])
    assert max(ages[10:]) < 1e-6
    assert np.diff(stamps) == pytest.approx(2, abs=1e-5)
    assert len(stamps) == 5400
    assert not adapter.disarmed


def test_time_goes_on_evenly_when_the_sequence_number_wraps():
    script = describing(SIGNALS)[:1] + [
        (0.1 + k / 50, encode(Sample((65_530 + k) % 2**16, 20_000 * (65_530 + k), 0, [0.0] * 4))) for k in range(12)
    ]
    link = Link(Script(script))
    link.adapter.open()
    assert not any(reading.gap for reading in link.listen(1)[2:])


@pytest.mark.parametrize("rate_hz", [0.1, 1, 20])
def test_a_slow_rig_stays_armed_under_the_100_ms_timeout(rate_hz):
    link = Link(Bench("heater", "framed", rate_hz=rate_hz))
    result = link.run(lambda sample: 50, seconds=5 / rate_hz)
    assert (result.fault, result.ticks) == (None, 5)
    assert np.diff([time_s for time_s, _ in link.port.writes]).max() < 0.034


def test_a_frozen_host_lets_the_board_time_out_and_does_not_arm_it_again():
    link, inputs = Link(Bench(protocol="framed")), []

    def freezing(sample):
        if sample.time_s == 1:
            link.port.sleep(0.11)
            link.bench.advance(link.clock.now())
            inputs.append(link.bench.status().inputs)
        return 200

    result = link.run(freezing, seconds=2)
    assert inputs == [{"pwm": 0}]
    assert "no command for 100 ms" in said(result)
    assert link.bench.status().commands == 50


def test_a_board_that_cannot_hear_is_reported():
    assert "did not arm" in said(Link(Bench(protocol="framed", faults=["deaf@0+9"])).run(lambda sample: 9, seconds=3))


def test_a_board_that_cannot_keep_its_rate_is_pointed_out():
    halved = [(0.04 * k, encode(Sample(2 * k, 40_000 * k, 0, [0.0] * 4))) for k in range(1, 60)]
    assert "baud rate too low" in said(Link(Script(describing(SIGNALS)[:1] + halved)).run(seconds=2))


def test_ticks_without_a_sample_are_not_missed():
    result = Link(Bench(protocol="framed", faults=["silence@1+0.3"])).run(lambda sample: 9, seconds=2)
    assert (result.ticks, result.missed, result.fault) == (100, 0, None)


@pytest.mark.parametrize("ahead_s", [0, 0.0002])
def test_a_command_that_follows_a_keep_alive_leaves_once_the_port_is_free_and_the_board_stays_armed(ahead_s):
    link = Link(Bench("heater", "framed", rate_hz=0.5))
    adapter = link.adapter
    adapter.open()
    adapter.wait(link.clock.now() + 2)
    adapter.read()
    adapter.arm()
    adapter.write([10])
    link.port.sleep(0.03)
    adapter.read()  # sends the keep-alive
    link.port.sleep(ahead_s)
    assert link.port.busy()
    adapter.write([70])
    offered_s, writes = link.clock.now(), len(link.port.writes)
    adapter.wait(offered_s + 2)
    left_s, message = link.port.writes[writes]
    assert frames.FrameReader().feed(message)[0].values == [70]
    assert left_s - offered_s < 0.0013
    assert link.bench.status().inputs == {"power": 70}


def test_samples_that_a_usb_bridge_held_since_the_last_run_are_not_taken_for_a_reset():
    held = describing(SIGNALS)[0][1] + encode(Sample(9000, 123_456_789, 0, [0.0] * 4))
    link = Link(Script([(0.001, held), *describing(SIGNALS, 0.02)]))
    link.adapter.open()
    assert link.listen(0.3)
    assert not link.adapter.disarmed
