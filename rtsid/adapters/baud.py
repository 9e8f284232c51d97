"""Finding a board's baud rate, by listening."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rtsid.adapters import frames
from rtsid.adapters.dialect import BOOT_S
from rtsid.adapters.port import SerialPort
from rtsid.errors import InputError

BAUD_RATES = (115200, 9600, 57600, 230400, 250000, 38400, 19200, 460800, 500000, 921600, 1000000, 2000000, 74880, 4800)
MOST_CHUNKS = 200  # reads that are kept, which bounds the work on a port that never makes sense
_JUDGED_BYTES, _JUDGED_S = 120, 1.2  # a baud rate is judged by a few lines, or by one from a sketch at 1 Hz
_BURST_S = 0.2  # a bootloader's babble, or the glitch of a UART that starts, is over sooner
_FEWEST_NOISE_BYTES, _NOISE_SHARE = 8, 1 / 3  # of unprintable bytes: a right rate gives a few, as in a Latin-1 "°C"
_LINES_JUDGED = 4  # the latest, since a bootloader may babble first
_CHARACTERS_A_STRAY = 10  # a clean line has at most one undecodable byte in so many
_FEWEST_CHARACTERS = 3  # noise makes one or two printable ones and a line's end by chance
_LOOK_EVERY_S = 0.02

Chunks = list[tuple[float, bytes]]


def hear(port: SerialPort) -> tuple[float, bytes]:
    port.wait(port.now() + _LOOK_EVERY_S)
    data = port.read()
    return port.now(), data


def _has_frames(heard: Chunks) -> bool:
    return any(frames.FrameReader().feed(_joined(heard)))


def is_noise(heard: Chunks) -> bool:
    """Whether these bytes keep coming and are mostly not text, as at a wrong baud rate."""
    text = _decoded(_joined(heard))
    unprintable = sum(
        character == "\ufffd" or not (character.isprintable() or character in "\r\n") for character in text
    )
    return unprintable >= max(_FEWEST_NOISE_BYTES, _NOISE_SHARE * len(text)) and heard[-1][0] - heard[0][0] >= _BURST_S


def readable_rates(port: SerialPort, rates: tuple[int, ...]) -> Iterator[Chunks]:
    """Sets each rate in turn, and yields what was heard if it is text or frames. The port stays open meanwhile.

    The first such rate need not be the sketch's: an ESP32 prints its boot log at 115200 whatever the sketch uses.
    """
    for attempt, baud in enumerate(rates):
        if attempt and not port.set_baud(baud):
            continue
        heard = _listen(port, _JUDGED_S if attempt else BOOT_S, hurry=len(rates) > 1)
        if _has_frames(heard) or has_text(heard):
            yield heard
        elif not heard and not attempt:  # a wrong rate garbles bytes, but does not hide them
            raise InputError(
                f"{port.name} sent nothing in {BOOT_S:g} s. Does the sketch print? A TCLab needs --protocol tclab."
            )


def _listen(port: SerialPort, seconds: float, hurry: bool) -> Chunks:
    """Until frames or enough text have come. In a hurry, enough of anything else ends it too."""
    heard: Chunks = []
    give_up, size = port.now() + seconds, 0
    while port.now() < give_up and not (hurry and size >= _JUDGED_BYTES and port.now() >= heard[0][0] + _BURST_S):
        now, data = hear(port)
        if data:
            heard, size = [*heard[-MOST_CHUNKS:], (now, data)], size + len(data)
            if hurry:
                give_up = heard[0][0] + _JUDGED_S
            if _has_frames(heard) or (size >= _JUDGED_BYTES and has_text(heard)):
                break
    return heard


def has_text(heard: Chunks) -> bool:
    """At a wrong baud rate, most bytes are not text. At the right one, a bootloader may still babble first."""
    *lines, _ = re.split(rb"[\r\n]+", _joined(heard))
    texts = [_decoded(line) for line in lines[-_LINES_JUDGED:]]
    clean = [text for text in texts if text.isprintable() and text.count("\ufffd") <= len(text) // _CHARACTERS_A_STRAY]
    return len("".join(clean)) >= _FEWEST_CHARACTERS and 2 * len(clean) > len(texts)


def _joined(heard: Chunks) -> bytes:
    return b"".join(data for _, data in heard)


def _decoded(data: bytes) -> str:
    """Tabs and colours are part of text."""
    return data.decode(errors="replace").replace("\t", " ").replace("\x1b", " ")
