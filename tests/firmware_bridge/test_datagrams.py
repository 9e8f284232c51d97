"""The firmware's side of UDP: a command that is late, overtaken or replayed is never applied."""

import pytest
from helpers.boards import quick_models
from helpers.desk_board import SAFE, CBoard
from helpers.uno import HERE, Uno, needs_avr

import rtsid
from rtsid.adapters.frames import Arm, Command, Sample, Stamp, Stop, encode
from rtsid.emulator import EmulatedPort


def newest(board, ms=20):
    return [message for message in board.run(ms) if isinstance(message, Sample)][-1].sequence


def stamped(sequence, count, pwm):
    return encode(Stamp(sequence, count)) + encode(Command([pwm, 0.0]))


@pytest.fixture
def armed():
    board = CBoard()
    sequence = newest(board, 400)
    board.send_datagram(encode(Stamp(sequence, 65534)) + encode(Arm(sequence, [10.0, 0.0])))
    assert board.driven == [10, 0]
    return board, sequence


def test_only_a_newer_command_is_taken_even_as_the_count_wraps(armed):
    board, sequence = armed
    for count, pwm, applied in [(0, 30.0, 30), (65535, 20.0, 30), (0, 35.0, 30), (1, 40.0, 40)]:
        board.send_datagram(stamped(sequence, count, pwm))
        assert board.driven[0] == applied


def test_a_command_for_an_old_sample_or_without_a_stamp_is_dropped_but_a_stop_is_not(armed):
    board, sequence = armed
    board.send_datagram(stamped(sequence - 7, 5, 99.0))
    board.send_datagram(encode(Command([99.0, 0.0])))
    assert board.driven == [10, 0]
    board.send_datagram(encode(Stop()))
    assert board.driven == SAFE


def test_replays_do_not_hold_off_the_timeout(armed):
    board, sequence = armed
    for _ in range(6):
        board.send_datagram(stamped(sequence, 0, 50.0))
        board.run(20)
    assert board.driven == SAFE


@needs_avr
def test_a_sketch_with_rtsidudp_follows_its_host_through_replays_and_a_stranger():
    class Network(EmulatedPort):
        name, sent = "udp://board:1", ()

        def open(self):
            super().open()
            self.sleep(0.05)
            self.write(b"\0")

        def write(self, data):
            self.sent += (data,) * bool(data)
            stale = self.sent[max(len(self.sent) - 3, 0)]
            for sender, datagram in [(1, data), (1, stale), (2, encode(Stop()))][: 3 if len(self.sent) > 5 else 1]:
                super().write(bytes([sender, len(datagram)]) + datagram)
            return len(data)

    uno, clock, duties = Uno(HERE / "OverUdp.ino"), rtsid.SimulatedClock(), []

    def ramp(sample):
        duties.append(round(255 * uno.motor.duty))
        return len(duties)

    with quick_models():
        result = rtsid.run(rtsid.serial_adapter(Network(uno, clock)), ramp, arm=True, seconds=1, clock=clock)
    assert result.fault is None and duties[1:] == [*range(1, 50)] and uno.motor.duty == 0
