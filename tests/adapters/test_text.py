"""Sketches that print lines, as people write them."""

import math
import re

import pytest
from helpers.boards import MOTOR, Link, Script, said, steps

from rtsid.adapters.serial_link import LINGER_S
from rtsid.emulator import Bench
from rtsid.errors import InputError, RigError


def readings(script, seconds=5, **settings):
    link = Link(script, **MOTOR | {"rate_hz": 50} | settings)
    link.adapter.open()
    return link.listen(seconds)


def labelled(count):
    return [f"speed:{k},pwm:80" for k in range(count)]


@pytest.mark.parametrize(
    ("header", "line", "settings"),
    [
        ([], "speed:{},pwm:80", {}),
        ([], "PWM = 80\tSpeed = {} rpm", {}),
        ([], '{{"speed": {}, "pwm": 80}}', {}),
        (["Motor test v2", "pwm,speed"], "80,{}", {}),
        ([], "80,{}", {"columns": ["pwm", "speed"]}),
    ],
)
def test_forms_of_line(header, line, settings):
    read = readings(Script.printing(header + [line.format(k) for k in range(20)]), **settings)
    assert [(r.y, r.u) for r in read[-19:]] == [([k], [80]) for k in range(1, 20)]


def test_a_lone_number_is_the_lone_output():
    read = readings(Script.printing(range(20)))
    assert (read[-1].y, read[-1].u) == ([19], [None])


def test_stale_lines_and_the_garbage_of_a_reset_are_no_samples():
    script = Script.printing(labelled(20), start_s=2.01)
    script.script.extendleft([(2.0, b"\xf0\x00\xfed:9,pwm:1\r\n"), (0.005, b"speed:999,pwm:1\r\n" * 9 + b"speed:99")])
    assert [r.y[0] for r in readings(script)] == list(range(20))


def test_a_header_that_comes_as_the_port_opens_is_kept():
    assert readings(Script.printing(["speed,pwm", *(f"{k},80" for k in range(20))], start_s=0.001))[-1].y == [19]


@pytest.mark.parametrize(
    ("odd_line", "gap"), [("speed:1", True), ("speed:1\x00\x07,pw", True), ("7" * 9000, True), ("Battery ok", False)]
)
def test_a_damaged_line_makes_a_gap_and_a_status_line_does_not(odd_line, gap):
    lines = labelled(20)
    read = readings(Script.printing([*lines[:10], odd_line, *lines[10:]]))
    assert [(r.y[0], r.gap) for r in read[1:]] == [(k, gap and k == 10) for k in range(2, 20)]


@pytest.mark.parametrize("word", ["ovf", "nan", "inf"])
def test_what_arduino_prints_for_no_number_is_a_missing_value(word):
    read = readings(Script.printing([*labelled(9), f"speed:{word},pwm:80", "speed:5,pwm:80"]))
    assert not math.isfinite(read[-2].y[0])
    assert read[-1].y == [5]


@pytest.mark.parametrize("rate_hz", [0.1, 1, 9.87, 43.2, 50, 500])
def test_without_a_rate_the_rig_sets_it(rate_hz):
    link = Link(Script.printing(labelled(1000), rate_hz), **MOTOR)
    link.adapter.open()
    assert link.adapter.rig.rate_hz == pytest.approx(rate_hz, rel=0.005)
    assert link.adapter.read()[0].y[0] <= 15  # what was heard meanwhile is not lost


def test_a_speed_derived_from_a_wrapping_counter_uses_the_true_time_between_lines():
    script = Script.printing([f"counts:{(65000 + 7 * k) % 65536},pwm:80" for k in range(300)], rate_hz=100)
    read = readings(script, signals=["speed=rate(unwrap(counts, 65536))"], rate_hz=50)
    assert [r.y[0] for r in read[1:]] == pytest.approx([700] * (len(read) - 1))


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (labelled(600), {"outputs": ["rpm"]}, 'has "speed" and "pwm", but no "rpm". Check --outputs.'),
        (labelled(600), {"inputs": ["volts"]}, "To drive it, write volts=low:high."),
        (labelled(600), {"outputs": []}, 'prints "speed" and "pwm". Say which'),
        (["1,2"] * 600, {}, "--columns"),
        (["\x1c\x7f\x02"] * 600, {}, "Check --baud"),
        ([], {}, "sent nothing in 10 s"),
        ([], {"start": ["GO"]}, "only with --arm"),
    ],
)
def test_a_rig_that_does_not_fit_gets_one_message_within_10_s_and_no_byte(lines, settings, message):
    link = Link(Script.printing(lines), **MOTOR | settings)
    with pytest.raises(InputError, match=re.escape(message)):
        link.run()
    assert link.clock.now() < 10.1
    assert not link.port.writes


def test_a_calibration_before_the_samples_is_waited_out():
    assert readings(Script.printing([f"offset:{k}" for k in range(300)] + labelled(100)))[-1].y == [99]


def test_an_armed_run_sends_start_commands_safe_values_and_stop_in_that_order():
    link = Link(Script.printing(labelled(99)), **MOTOR, rate_hz=50, command="M{pwm:d}", start=["GO"], stop=["HALT"])
    result = link.run(lambda sample: 99.6, seconds=0.06)
    assert link.port.written == b"GO\nM100\nM100\nM100\nM0\nHALT\n"
    assert "If this program is killed, it cannot make the rig safe" in said(result)


def test_start_and_stop_lines_are_not_sent_without_arming():
    link = Link(Script.printing(labelled(300), start_s=4), **MOTOR, start=["GO"], stop=["HALT"])
    assert link.run(lambda sample: 99, seconds=1, arm=False).samples > 40
    assert not link.port.writes


def test_a_sketch_that_waits_for_its_start_line_gets_it_once_after_the_bootloader():
    script = Script([])
    link = Link(script, **MOTOR, start=["GO"])
    script.receive = lambda data: data == b"GO\n" and script.script.extend(Script.printing(labelled(600), 50, 3).script)
    assert link.run(lambda sample: 80, seconds=5).fault is None
    assert [time_s for time_s, data in link.port.writes if b"GO" in data] == [pytest.approx(2.5, abs=0.05)]


def test_a_started_sketch_is_stopped_even_if_it_never_sends_a_sample():
    link = Link(Script([]), **MOTOR, start=["GO"], stop=["HALT"])
    with pytest.raises(InputError):
        link.run(lambda sample: 1)
    assert link.port.written.endswith(b"GO\nHALT\n")


@pytest.mark.parametrize(
    ("line", "echo"), [("{},80", "{:g}"), ("{},80", "{:.2f}"), ("speed:{},pwm:80", "pwm:{:.0f}"), ("{}", "> {:g}")]
)
def test_a_command_that_is_printed_back_is_no_gap_but_a_cut_line_still_is(line, echo):
    lines = [line.format(500 + k) for k in range(99)]
    lines[30] = echo.format(530)
    script = Script.printing(["speed,pwm"] * (line == "{},80") + lines)
    script.answer = lambda command: echo.format(float(command))
    result = Link(script, **MOTOR | {"inputs": ["pwm=-1:1"]}, rate_hz=50).run(lambda s: s.time_s / 3, seconds=1)
    assert result.counts["gaps"] == 1


def test_a_sketch_that_only_answers_commands_is_woken_by_its_safe_command():
    script = Script([])
    script.answer = lambda command: f"speed:{2 * float(command)}"
    link = Link(script, **MOTOR, rate_hz=50, start=["0"])
    result = link.run(lambda sample: 9, seconds=2)
    assert (result.fault, result.samples) == (None, 100)
    assert link.port.written == b"0\n" * 2 + b"9\n" * 100 + b"0\n"


def armed_link():
    link = Link(Script.printing(labelled(9)), **MOTOR, rate_hz=50)
    link.adapter.open()
    link.adapter.arm()
    return link


def test_on_a_full_port_the_newest_command_wins_and_none_is_garbled():
    link = armed_link()
    link.port.room = 2
    for value in (255, 111, 222):
        link.adapter.write([value])
    link.port.room = math.inf
    link.adapter.wait(link.clock.now() + 0.02)
    assert link.port.written == b"255\n222\n"


def test_the_safe_command_arrives_whole_after_a_partial_write():
    link = armed_link()
    link.port.room = 2
    link.adapter.write([255])
    link.adapter.write([111])
    sleep = link.port.sleep
    link.port.sleep = lambda seconds: setattr(link.port, "room", 1) or sleep(seconds)
    link.adapter.safe_stop()
    assert link.port.written == b"255\n0\n"


def test_a_safe_command_that_cannot_leave_is_reported():
    link = armed_link()
    link.port.room = 0
    with pytest.raises(RigError, match="taken no bytes"):
        link.adapter.safe_stop()


def test_a_clock_that_loses_a_digit_is_no_reset():
    stamps = [5000 + 20 * k for k in range(60)]
    stamps[30] //= 10
    link = Link(Script.printing([f"millis:{stamp},speed:1,pwm:0" for stamp in stamps]), **MOTOR, rate_hz=50)
    assert link.run(lambda sample: 1, seconds=1).fault is None


def test_a_rig_that_prints_faster_than_the_loop_ticks_is_never_read_late():
    link, ages = Link(Script.printing(labelled(3000), rate_hz=200), **MOTOR, rate_hz=50), []
    result = link.run(lambda sample: ages.append(link.clock.now() - 0.1 - sample.y[0] / 200) or 80, seconds=10)
    assert max(ages) < 0.00501
    assert result.samples > 1950
    assert link.clock.now() == pytest.approx(10.1 + LINGER_S, abs=0.06)


@pytest.mark.parametrize("echo", [True, False])
def test_the_motor_is_identified_whether_or_not_its_lines_carry_the_input(echo):
    model = Link(Bench(noise=1, echo=echo, drift=0.004), **MOTOR).run(steps, seconds=10, refine=True).model
    assert model.time_constants[0].value == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize(("name", "hinted"), [("pmw", True), ("heater", False)])
def test_a_driven_input_that_is_nearly_a_printed_name_is_pointed_out(name, hinted):
    link = Link(Script.printing(labelled(20)), **MOTOR | {"rate_hz": 50, "inputs": [f"{name}=0:255"]})
    link.adapter.open()
    assert any('it prints "pwm"' in event for event in link.adapter.events) == hinted


class HangingUp(Script):
    """Reads one line for each that it prints, and none once the port is closed, as an UNO R4 does."""

    def __init__(self, rate_hz):
        super().__init__(Script.printing(labelled(2000), rate_hz, start_s=3).script)
        self.unread, self.read = [], []

    def receive(self, data):
        self.unread += data.split()

    def advance(self, now):
        waiting = len(self.script)
        super().advance(now)
        for _ in range(waiting - len(self.script)):
            self.read += [self.unread.pop(0)] if self.unread else []


@pytest.mark.parametrize(("rate_hz", "hangs_up"), [(50, False), (50, True), (0.5, True)])
@pytest.mark.parametrize("controller", [None, lambda sample: 99, lambda sample: 1 / 0], ids=["watch", "drive", "raise"])
def test_the_sketch_has_read_the_stop_lines_before_the_port_closes(rate_hz, hangs_up, controller):
    board, inputs = HangingUp(rate_hz), ["pwm=0:255" if controller else "pwm"]
    link = Link(board, outputs=["speed"], inputs=inputs, rate_hz=rate_hz, start=["ON"], stop=["BRAKE", "OFF"])
    link.port.hangs_up, close = hangs_up, link.port.close
    link.port.close = lambda: board.advance(link.clock.now()) or close()
    link.run(controller, arm=True, seconds=3 / rate_hz)
    assert (board.read[-2:], board.unread) == ([b"BRAKE", b"OFF"], [])
