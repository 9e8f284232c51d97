"""Finding a board's baud rate, by listening."""

from __future__ import annotations

import re

from rtsid.adapters import frames
from rtsid.adapters.port import SerialPort
from rtsid.errors import InputError

BAUD_RATES = (115200, 9600, 57600, 230400, 250000, 38400, 19200, 460800, 500000, 921600, 1000000, 2000000, 74880, 4800)
PATIENCE_S = 10.0
_JUDGED_BYTES, _JUDGED_S = 120, 1.2

Chunks = list[tuple[float, bytes]]


def hear(port: SerialPort) -> tuple[float, bytes]:
    port.wait(port.now() + 0.02)
    data = port.read()
    return port.now(), data


def has_frames(heard: Chunks) -> bool:
    return any(frames.FrameReader().feed(b"".join(data for _, data in heard)))


def _readable(heard: Chunks) -> bool:
    """At a wrong baud rate, most bytes are not text. At the right one, a bootloader may still babble first."""
    *lines, _ = re.split(rb"[\r\n]+", b"".join(data for _, data in heard))
    texts = [line.decode(errors="replace").replace("\t", " ").replace("\x1b", " ") for line in lines[-4:]]
    clean = [text for text in texts if text.isprintable() and text.count("\ufffd") <= len(text) // 10]
    return len("".join(clean)) >= 3 and 2 * len(clean) > len(texts)


def find_baud(port: SerialPort, rates: tuple[int, ...]) -> Chunks:
    """Leaves the port at the right rate, and returns what was heard at it. The port stays open: opening resets."""
    for attempt, baud in enumerate(rates):
        if attempt and not port.set_baud(baud):
            continue
        heard: Chunks = []
        give_up, size = port.now() + (_JUDGED_S if attempt else PATIENCE_S), 0
        while port.now() < give_up and (len(rates) == 1 or size < _JUDGED_BYTES or port.now() < heard[0][0] + 0.2):
            now, data = hear(port)
            if data:
                heard, size = [*heard[-200:], (now, data)], size + len(data)
                if len(rates) > 1:
                    give_up = heard[0][0] + _JUDGED_S
                if has_frames(heard) or (size >= _JUDGED_BYTES and _readable(heard)):
                    return heard
        if _readable(heard):
            return heard
        if not heard and not attempt:  # a wrong rate garbles bytes, but does not hide them
            raise InputError(
                f"{port.name} sent nothing in {PATIENCE_S:g} s. Does the sketch print? A TCLab needs --protocol tclab."
            )
    tried = f"{rates[0]} baud" if len(rates) == 1 else "any usual baud rate"
    raise InputError(f"{port.name} sends neither lines of text nor frames at {tried}. Check --baud.")
