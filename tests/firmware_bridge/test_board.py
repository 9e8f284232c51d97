"""What a framed board promises. The firmware and the emulator must both keep it."""

import math

import pytest
from helpers.desk_board import SAFE, CBoard, PythonBoard

from rtsid.adapters.frames import Arm, Command, Greeting, Sample, State, Stop, encode


@pytest.fixture(params=[CBoard, PythonBoard])
def board(request):
    return request.param(start_us=2**32 - 60_000)  # every test crosses the clock's wrap


def newest(board, ms=20):
    return [message for message in board.run(ms) if isinstance(message, Sample)][-1]


def arm(board):
    request = encode(Arm(newest(board).sequence, [100.0, 1.0]))
    board.send(request)
    assert board.driven == [100, 1]
    return request


def test_it_boots_disarmed_and_ignores_commands(board):
    board.run(40)
    board.send(encode(Command([100.0, 1.0])))
    assert board.driven == SAFE
    assert newest(board).state == State.DISARMED


def test_it_greets_only_while_disarmed(board):
    assert any(isinstance(message, Greeting) for message in board.run(300))
    arm(board)
    for _ in range(10):
        board.send(encode(Command([1.0, 1.0])))
        assert all(message.state == State.ARMED for message in board.run(40))


def test_outputs_go_safe_100_ms_after_the_last_command_and_stay_so(board):
    request = arm(board)
    board.run(99)
    assert board.driven == [100, 1]
    board.run(1)
    assert board.driven == SAFE
    for _ in range(5):
        board.send(encode(Command([100.0, 1.0])) + request)
        assert board.driven == SAFE
        assert newest(board).state == State.TIMED_OUT
    arm(board)


def test_a_request_that_lingered_cannot_arm_after_a_stop(board):
    request = arm(board)
    board.send(encode(Stop()))
    board.send(request)
    assert board.driven == SAFE


def test_a_request_from_before_a_reset_cannot_arm(board):
    board.run(2000)
    request = arm(board)
    restarted = type(board)()
    restarted.run(40)
    restarted.send(request)
    assert restarted.driven == SAFE


def test_the_newest_command_wins_and_is_clamped(board):
    arm(board)
    board.send(encode(Command([7.0, 0.0])) + encode(Command([1e30, -9.0])))
    assert board.driven == [255, -1.5]


@pytest.mark.parametrize("values", [[], [5.0], [5.0, 1.0, 1.0], [5.0, math.nan], [math.inf, 0.0]])
def test_a_wrong_command_moves_nothing_and_does_not_hold_off_the_timeout(board, values):
    arm(board)
    board.run(60)
    board.send(encode(Command(values)))
    assert board.driven == [100, 1]
    board.run(40)
    assert board.driven == SAFE


def test_noise_and_an_endless_frame_cost_no_command(board):
    arm(board)
    board.send(b"\x07" * 5000 + encode(Command([9.0, 0.0])))
    assert board.driven == [9, 0]


def test_a_sample_carries_the_mean_input_of_its_period():
    board = CBoard()
    arm(board)
    board.run(5)
    board.send(encode(Command([200.0, 1.0])))
    assert newest(board, 15).values[1:3] == [175, 1]
    assert newest(board).values[1:3] == [200, 1]


def test_periods_that_a_slow_sketch_skips_show_in_the_sequence():
    board = CBoard()
    before = newest(board)
    (after,) = [message for message in board.run(70, step_ms=70) if isinstance(message, Sample)]
    assert (after.sequence - before.sequence, after.time_us - before.time_us) == (3, 70_000)
