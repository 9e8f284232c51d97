"""The C and Python codecs, against each other and against damage."""

import math
import subprocess

import msgpack
import numpy as np
import pytest
from helpers.desk_board import COMPILE, CBoard
from helpers.uno import SOURCES, build, build_folder
from hypothesis import given
from hypothesis import strategies as st

from rtsid.adapters import frames
from rtsid.adapters.frames import Arm, Command, FrameReader, Greeting, Role, Sample, Stop, encode

GOOD = Command([100.0, 1.0])
MILLION = 1_000_000


@pytest.fixture(scope="module")
def sanitized():
    build(*COMPILE, *SOURCES, "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-o", "fuzz")

    def feed(stream):
        """How many wrong commands the C parser took. The program also asserts that none left the limits."""
        options = {"ASAN_OPTIONS": "detect_leaks=0"}  # nothing is allocated, and the leak check needs ptrace
        done = subprocess.run([build_folder() / "fuzz"], input=stream, capture_output=True, env=options)
        assert (done.returncode, done.stderr) == (0, b"")
        return int(done.stdout)

    return feed


def test_version_1_keeps_the_bytes_that_its_description_shows():
    assert encode(Command([80.0])).hex(" ") == "00 07 92 03 91 ca 42 a0 01 03 66 55 00"


@given(st.floats(width=32), st.integers(0, 2**32 - 1), st.integers(1, 70_000))
def test_python_reads_the_samples_that_c_writes(value, start_us, periods):
    board = CBoard(period_us=1000, start_us=start_us)
    board.measured.value = value
    (sample,) = [message for message in board.run(periods, step_ms=periods) if isinstance(message, Sample)]
    expected = Sample(periods % 2**16, (start_us + 1000 * periods) % 2**32, 0, [value, 0.0, 0.25, 0.0])
    assert repr(sample) == repr(expected)


@given(st.floats(0, 255, width=32), st.floats(-1.5, 1.5, width=32), st.integers(1, 70_000))
def test_c_reads_the_commands_that_python_writes(pwm, trim, periods):
    board = CBoard(period_us=1000)
    board.run(periods, step_ms=periods)
    board.send(encode(Arm(periods % 2**16, [pwm, trim])))
    assert board.driven == [pwm, trim]
    board.send(encode(Command([trim + 2, -trim])))
    assert board.driven == [np.float32(trim + 2), -trim]


def test_the_greeting_describes_each_signal_and_cuts_long_names_between_characters():
    greetings = [message for message in CBoard().run(600) if isinstance(message, Greeting)]
    assert greetings[0] == Greeting(1, 20_000, 100_000, 4, 0, Role.OUTPUT, "speed", "rpm", -math.inf, 900, 0)
    longest = ("trim, at the longest nam", "volts at the")
    assert greetings[2] == Greeting(1, 20_000, 100_000, 4, 2, Role.INPUT, *longest, -1.5, 1.5, 0.25)
    assert (greetings[3].name, greetings[3].unit) == ("a name of more than 24 ", "a unit that ")


@given(st.lists(st.integers(1, 30), max_size=20))
def test_any_split_of_a_stream_gives_the_same_messages(sizes):
    messages = [GOOD, Sample(1, 2**31, 1, [0.0, 1.5]), Stop()]
    stream, reader, read = b"".join(map(encode, messages)), FrameReader(), []
    for size in [*sizes, len(stream)]:
        read += reader.feed(stream[:size])
        stream = stream[size:]
    assert read == messages


def test_of_a_million_corrupted_frames_no_more_pass_than_16_bits_allow(sanitized):
    rng = np.random.default_rng(0)
    good = np.frombuffer(encode(GOOD), np.uint8)
    damaged = np.tile(good, (MILLION, 1))
    for share in (1, 0.8, 0.6, 0.4):
        rows = np.flatnonzero(rng.random(MILLION) < share)
        damaged[rows, rng.integers(1, len(good) - 1, len(rows))] ^= rng.integers(1, 256, len(rows), np.uint8)
    stream, most = damaged.tobytes(), MILLION / 2**16
    assert sum(message not in (None, GOOD) for message in FrameReader().feed(stream)) <= most
    assert sanitized(stream) <= most


def test_both_parsers_survive_random_bytes_and_nonsense_with_a_good_checksum(sanitized):
    rng = np.random.default_rng(1)
    payloads = [msgpack.packb(fields, use_single_float=True) for fields in ([3, [9.0, 1.0]], [2, 300, [9.0, 1.0]], [4])]
    nonsense = []
    for kind, length, place, byte in rng.integers(0, [3, 60, 16, 256], (50_000, 4)).tolist():
        payload = bytearray(payloads[kind] + rng.bytes(60))[: length if length % 2 else len(payloads[kind])]
        payload[place % len(payload)] = byte
        nonsense.append(frames.wrap(bytes(payload)))
    stream = rng.bytes(MILLION) + b"".join(nonsense)
    assert sanitized(stream) > 1000  # many are valid commands with wild values, so the limits were put to the test
    assert None in FrameReader().feed(stream)
