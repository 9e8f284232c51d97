"""The host's cost of one sample from a pseudo-terminal, beside a bare read and pyserial's `readline`."""

import os
import threading
import tty

import pytest
import serial

from rtsid.adapters.connect import serial_adapter
from rtsid.adapters.frames import Greeting, Role, Sample, encode

pytestmark = pytest.mark.benchmark(group="one sample from a serial port")
LINE = b"millis:%d,speed:512.25,pwm:128\r\n"
GREETINGS = b"".join(
    encode(Greeting(1, 20_000, 100_000, 2, index, role, name, "", 0.0, 1023.0, 0.0))
    for index, (role, name) in enumerate([(Role.OUTPUT, "speed"), (Role.INPUT, "pwm")])
)


@pytest.fixture
def terminal():
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    yield ours, os.ttyname(theirs)
    os.close(ours)
    os.close(theirs)


def timed(benchmark, board, message, read):
    count = iter(range(10, 10**6))

    def print_one():
        os.write(board, message(next(count)))

    return benchmark.pedantic(read, setup=print_one, rounds=2000)


@pytest.mark.parametrize("protocol", ["text", "framed"])
def test_rtsid(benchmark, terminal, protocol):
    def message(k):
        return LINE % (20 * k) if protocol == "text" else encode(Sample(k, 20_000 * k, 0, [512.25, 128.0]))

    board, name = terminal
    adapter, opened = serial_adapter(name, outputs=["speed"], inputs=["pwm"], rate_hz=50), threading.Event()

    def introduce():
        while not opened.wait(0.1):
            os.write(board, GREETINGS if protocol == "framed" else b"".join(map(message, range(10))))

    (thread := threading.Thread(target=introduce)).start()
    adapter.open()
    opened.set()
    thread.join()
    adapter.read()
    assert timed(benchmark, board, message, adapter.read)[-1].y == [512.25]
    adapter.close()


@pytest.mark.parametrize("how", ["os.read", "readline"])
def test_peer(benchmark, terminal, how):
    with serial.Serial(terminal[1]) as port:
        os.set_blocking(port.fd, True)
        tty.setraw(port.fd)  # so that a read waits for the line
        next_line = port.readline if how == "readline" else lambda: os.read(port.fd, 4096)

        def read():
            return [float(field.split(b":")[1]) for field in next_line().split(b",")]

        assert timed(benchmark, terminal[0], lambda k: LINE % (20 * k), read)[1] == 512.25
