"""The firmware bridge compiled for this computer, and the emulator's board behind the same few calls."""

import ctypes
import functools
import math

from helpers.uno import BRIDGE, HERE, SOURCES, WARNINGS, build, build_folder
from rtsid.adapters.frames import FrameReader
from rtsid.emulator.sketches import FramedSketch
from rtsid.rig import Rig, Signal

COMPILE = ["cc", "-std=c99", "-pedantic", "-Wconversion", *WARNINGS, f"-I{BRIDGE / 'src'}", HERE / "desk_board.c"]
SAFE = [0, 0.25]


@functools.cache
def _library():
    build(*COMPILE, *SOURCES, "-O2", "-shared", "-fPIC", "-o", "desk.so")
    return ctypes.CDLL(str(build_folder() / "desk.so"))


class CBoard:
    def __init__(self, period_us=20_000, start_us=0):
        self._c, self._now_us, self._reader = _library(), start_us, FrameReader()
        self.measured = ctypes.c_float.in_dll(self._c, "measured")
        self._c.begin(period_us, ctypes.c_uint32(start_us))

    @property
    def driven(self):
        return list((ctypes.c_float * 2).in_dll(self._c, "driven"))

    def send(self, data):
        self._c.exchange(data, len(data), ctypes.c_uint32(self._now_us))

    def send_datagram(self, data):
        self._c.exchange_datagram(data, len(data), ctypes.c_uint32(self._now_us))

    def run(self, ms, step_ms=1):
        """The messages sent meanwhile."""
        for _ in range(ms // step_ms):
            self._now_us += 1000 * step_ms
            self.send(b"")
        size = ctypes.c_int.in_dll(self._c, "sent_size")
        data, size.value = ctypes.string_at(self._c.sent, size.value), 0
        return self._reader.feed(data)


class PythonBoard:
    def __init__(self, start_us=0):
        rig = Rig(["speed"], ["pwm=0:255", Signal("trim", -1.5, 1.5, 0.25)])
        self._sketch, self._ms = FramedSketch(rig, start_us, timeout_s=0.1), 0

    @property
    def driven(self):
        return self._sketch.inputs

    def send(self, data):
        self._sketch.receive(data, self._ms / 1000)

    def run(self, ms):
        data = b""
        for self._ms in range(self._ms + 1, self._ms + ms + 1):  # noqa: B020
            if self._ms / 1000 >= self._sketch.timeout_at_s - 1e-9:
                self._sketch.time_out()
            if self._ms % 20 == 0:
                data += self._sketch.sample([math.pi], self.driven, self._ms / 1000)
        return FrameReader().feed(data)
