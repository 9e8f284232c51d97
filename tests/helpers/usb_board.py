"""Real sketches, built for this computer against a core that behaves as those of boards with native USB do."""

import ctypes
import functools
import itertools
import shutil

from helpers.uno import BRIDGE, HERE, SOURCES, WARNINGS, build, build_folder, sketch_path

_CORE = HERE / "usb_core"
_copies = itertools.count()


class State(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int) for name in ("buffer_size", "reports_room", "dtr", "host_reads", "duty", "adc_bits")),
        *((name, ctypes.c_uint32) for name in ("longest_loop_us", "pins_used")),
    ]


@functools.cache
def _core_objects():
    objects = []
    for source in (*SOURCES, _CORE / "core.cpp"):
        objects.append(f"usb-{source.stem}.pic")
        build("cc", "-O1", "-fPIC", *WARNINGS, "-c", source, "-o", objects[-1])
    return objects


@functools.cache
def _program(sketch, macros):
    source = sketch_path(sketch)
    program = build_folder() / f"{'-'.join([source.stem, *macros])}.so"
    options = ["-std=gnu++11", "-shared", "-fPIC", *WARNINGS, f"-I{_CORE}", f"-I{BRIDGE / 'src'}"]
    as_cpp = [*(f"-D{macro}" for macro in macros), "-x", "c++", "-include", "Arduino.h", source, "-x", "none"]
    build("c++", *options, *as_cpp, *_core_objects(), "-o", program)
    return program


class UsbBoard:
    """Stands in for the emulator's Bench. `macros` are those by which a core names its chip."""

    plugged, plugs = True, 0

    def __init__(self, sketch, macros=(), buffer_size=256, reports_room=True, adc_bits=10):
        copy = shutil.copy(_program(sketch, macros), build_folder() / f"board-{next(_copies)}.so")  # its own globals
        self._library, self.time_s = ctypes.CDLL(str(copy)), 0.0
        self._library.core_run.restype = ctypes.c_bool
        self._buffer = ctypes.create_string_buffer(1 << 16)
        self.state = State.in_dll(self._library, "board")
        self.state.buffer_size, self.state.reports_room, self.state.adc_bits = buffer_size, reports_room, adc_bits
        self.state.dtr = self.state.host_reads = True
        self._library.core_start()

    @property
    def next_event_s(self):
        return self.time_s + 0.001

    def advance(self, now):
        self.time_s = max(self.time_s, now)
        assert self._library.core_run(round(now * 1e6)), "loop() does not return"

    def run(self, seconds):
        self.advance(self.time_s + seconds)

    def receive(self, data):
        self._library.core_receive(data, len(data))

    def take(self):
        return ctypes.string_at(self._buffer, self._library.core_take(self._buffer, len(self._buffer)))
