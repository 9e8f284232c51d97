"""Real sketches, built with avr-gcc and the Arduino core, on an Uno emulated by simavr."""

import atexit
import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

BRIDGE = Path(__file__).parents[2] / "firmware_bridge"
SOURCES = sorted((BRIDGE / "src").glob("*.c"))
HERE = Path(__file__).parent / "firmware"
ARDUINO = Path(os.environ.get("ARDUINO_AVR", "/usr/share/arduino/hardware/arduino/avr"))
CORE = ARDUINO / "cores/arduino"

_AVR = [
    *("avr-gcc", "-mmcu=atmega328p", "-Os", "-flto", "-ffunction-sections", "-fdata-sections"),
    *("-DARDUINO=10819", "-DARDUINO_ARCH_AVR", "-DARDUINO_AVR_UNO"),
    "-DDECIMAL_DIG=9",  # Debian's core needs it, and its compiler does not define it for C++
    *(f"-I{folder}" for folder in (CORE, ARDUINO / "variants/standard", BRIDGE / "src")),
]
_CPP = ["-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics"]
UNO_HZ = 16_000_000
WARNINGS = ["-Wall", "-Wextra", "-Werror"]

needs_avr = pytest.mark.skipif(
    not (shutil.which("avr-gcc") and CORE.is_dir() and Path("/usr/include/simavr").is_dir()),
    reason="needs gcc-avr, avr-libc, arduino-core-avr and libsimavr-dev",
)


@functools.cache
def build_folder():
    folder = Path(tempfile.mkdtemp(prefix="rtsid-firmware-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def build(*command):
    done = subprocess.run(list(map(str, command)), cwd=build_folder(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def _archive(hertz):
    compiler = [*_AVR, f"-DF_CPU={hertz}L"]
    used = ["main.cpp", "HardwareSerial.cpp", "HardwareSerial0.cpp", "Print.cpp", "abi.cpp", "IPAddress.cpp"]
    build(*compiler, *_CPP, "-w", "-c", *(CORE / name for name in used))
    build(*compiler, "-w", "-c", *CORE.glob("*.c"))
    build(*compiler, *WARNINGS, "-std=c99", "-pedantic", "-c", *SOURCES)
    build("avr-gcc-ar", "rcs", f"{hertz}.a", *build_folder().glob("*.o"))
    return f"{hertz}.a"


def sketch_path(sketch):
    """`sketch` is an example's name, or a path."""
    return sketch if isinstance(sketch, Path) else BRIDGE / "examples" / sketch / f"{sketch}.ino"


@functools.cache
def firmware(sketch, hertz=UNO_HZ):
    source = sketch_path(sketch)
    program = build_folder() / f"{source.stem}-{hertz}.elf"
    as_cpp = [f"-DF_CPU={hertz}L", "-x", "c++", "-include", "Arduino.h", source, "-x", "none"]
    build(*_AVR, *_CPP, *WARNINGS, "-Wl,--gc-sections", *as_cpp, _archive(hertz), "-lm", "-o", program)
    return program


def compile_for_leonardo(sketch):
    """The same core, for a chip with its own USB."""
    chip = ["-mmcu=atmega32u4", "-DUSB_VID=0x2341", "-DUSB_PID=0x8036", f"-DF_CPU={UNO_HZ}L", "-DDECIMAL_DIG=9"]
    folders = [f"-I{folder}" for folder in (CORE, ARDUINO / "variants/leonardo", BRIDGE / "src")]
    as_cpp = ["-x", "c++", "-include", "Arduino.h", sketch_path(sketch)]
    return build("avr-gcc", *chip, *folders, "-Os", *_CPP, *WARNINGS, "-S", *as_cpp, "-o", "-")


def flash_and_ram(sketch):
    text, data, bss = map(int, build("avr-size", firmware(sketch)).splitlines()[1].split()[:3])
    return text + data, data + bss


class Motor(ctypes.Structure):
    """`speed` and `duty` are shares of full; `position` counts the encoder's cycles."""

    _fields_ = [(name, ctypes.c_double) for name in ("time_s", "duty", "speed", "position", "switched_off_s")]


@functools.cache
def _simulator():
    build("cc", "-O2", "-shared", "-fPIC", *WARNINGS, HERE / "uno.c", "-lsimavr", "-lm", "-o", "uno.so")
    library = ctypes.CDLL(str(build_folder() / "uno.so"))
    library.uno_start.restype = ctypes.POINTER(Motor)
    return library


class Uno:
    """Stands in for the emulator's Bench, behind an EmulatedPort or a Terminal.

    A slower clock is harder on the sketch, and quicker to emulate.
    """

    plugged, plugs = True, 0

    def __init__(self, sketch, hertz=UNO_HZ):
        self._library, self._now = _simulator(), 0.0
        self._board = self._library.uno_start(bytes(firmware(sketch, hertz)), hertz)
        self._buffer = ctypes.create_string_buffer(1 << 16)
        self.motor = self._board.contents

    @property
    def next_event_s(self):
        return self._now + 0.001

    def status(self):
        return SimpleNamespace(time_s=self._now)

    def advance(self, now):
        self._now = max(self._now, now)
        assert self._library.uno_run(self._board, ctypes.c_double(now)), "the firmware crashed"

    def receive(self, data):
        self._library.uno_receive(self._board, data, len(data))

    def take(self):
        return ctypes.string_at(self._buffer, self._library.uno_take(self._board, self._buffer))

    def reset(self):
        self._library.uno_reset(self._board)
