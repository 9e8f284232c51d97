"""A drive on a CAN bus, through python-can. A DBC file says where each signal is."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import can
import cantools

from rtsid.adapters.buses.base import ANSWER_S, BusAdapter, Quantizer, integer_range
from rtsid.adapters.dialect import LinkSettings
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.formats.can_bus import described
from rtsid.logs.names import listed, require
from rtsid.usercode import describe

_MOST_FRAMES_A_READ = 1000  # a full bus carries 8,000 a second
_LEAVE_S = 0.1  # closing a bus drops the frames that its hardware has yet to send
_FAILURES = (can.CanError, OSError)


class CanAdapter(BusAdapter):
    """`can://INTERFACE/CHANNEL`, or `can://CHANNEL` for SocketCAN.

    An option `Message.Signal` sets a signal that shares a frame with a command. The others go to `can.Bus`.
    """

    def __init__(
        self, settings: LinkSettings, addresses: Mapping[str, str], options: Mapping[str, Any], dbc: StrPath | None
    ) -> None:
        super().__init__(settings, addresses)
        if dbc is None:
            raise InputError(f"name the DBC file that describes the frames on {self.name}, with --dbc.")
        interface, slash, channel = self.name.partition("://")[2].partition("/")
        self._arguments = {key: value for key, value in options.items() if "." not in key}
        self._arguments |= {"interface": interface if slash else "socketcan", "channel": channel or interface}
        self._dbc = dbc
        self._bus: can.BusABC | None = None
        self._signals = {f"{m.name}.{s.name}": (m, s) for m in described(dbc).values() for s in m.signals}
        self._wanted: dict[tuple[int, bool], tuple[Any, list[tuple[int, str]]]] = {}
        for place, name in enumerate(self._read_names):
            message, signal = self._find(name)
            key = message.frame_id, message.is_extended_frame
            self._wanted.setdefault(key, (message, []))[1].append((place, signal.name))
        self._lay_out_commands({key: value for key, value in options.items() if "." in key})

    def _find(self, name: str) -> tuple[Any, Any]:
        """By `Message.Signal`, or by a signal's name that only one message has."""
        wanted, names = self._address(name) or name, list(self._signals)
        short = [full for full in names if full.partition(".")[2].casefold() == wanted.casefold()]
        if len(short) > 1:
            raise InputError(f"{self._dbc} has {listed(short)}. Choose one with --map {name}=MESSAGE.SIGNAL.")
        advice = f"Say which it is with --map {name}=MESSAGE.SIGNAL."
        message, signal = self._signals[short[0] if short else names[require(wanted, names, str(self._dbc), advice)]]
        self._units[name] = signal.unit or ""
        return message, signal

    def _lay_out_commands(self, constants: Mapping[str, Any]) -> None:
        """Each frame starts as the raw values that the DBC file gives, or zeros."""
        frames: dict[tuple[Any, int | None], dict[str, float]] = defaultdict(dict)
        self._fields: list[tuple[dict[str, float], Any, Quantizer | None]] = []
        for driven in self.rig.driven:
            message, signal = self._find(driven.name)
            page = signal.multiplexer_ids[0] if signal.multiplexer_ids else None
            raw = frames[message, page]
            raw |= {s.name: s.raw_initial or 0 for s in message.signals if page in (s.multiplexer_ids or [page])}
            raw |= {} if page is None else {signal.multiplexer_signal: page}
            counts, field = integer_range(signal.length, signal.is_signed), f"{message.name}.{signal.name}"
            grid = None if signal.is_float else Quantizer(driven, signal.scale, signal.offset, counts, field)
            self._fields.append((raw, signal, grid))
        for name, value in constants.items():
            message, signal = self._find(name)
            sharing = [raw for (own, _), raw in frames.items() if own is message and signal.name in raw]
            if not sharing or not isinstance(value, int | float):
                raise InputError(f"--option {name} needs a number, and a frame that carries a command.")
            for raw in sharing:
                raw[signal.name] = signal.conversion.numeric_scaled_to_raw(value)
        self._frames = [(message, raw) for (message, _), raw in frames.items()]
        try:
            self._encode(self._safe)
        except (cantools.database.EncodeError, OverflowError, KeyError) as error:
            raise InputError(f"the command does not fit its frame in {self._dbc}: {describe(error)}") from error

    def safe_stop_elsewhere(self) -> Callable[[], None]:
        return partial(_send_alone, self._arguments, self._encode(self._safe)[0])

    def _connect(self) -> None:
        filters: Any = [{"can_id": key, "can_mask": 0x1FFFFFFF, "extended": wide} for key, wide in self._wanted]
        if any(message.is_fd for message, _ in [*self._wanted.values(), *self._frames]):
            self._arguments.setdefault("fd", True)
        try:
            self._bus = can.Bus(can_filters=filters, **self._arguments)
        except (*_FAILURES, ValueError, TypeError, ImportError) as error:
            raise InputError(f"cannot open {self.name}: {error}") from error

    def _listen(self, seconds: float) -> None:
        assert self._bus
        try:
            for count in range(_MOST_FRAMES_A_READ):
                if (frame := self._bus.recv(0 if count else seconds)) is None:
                    break
                self._take(frame)
        except _FAILURES:
            self._lose()
            time.sleep(seconds)

    def _take(self, frame: can.Message) -> None:
        wanted = self._wanted.get((frame.arbitration_id, frame.is_extended_id))
        if wanted is None or frame.is_error_frame or frame.is_remote_frame:
            return
        try:
            values = wanted[0].decode(frame.data, decode_choices=False)
        except cantools.database.DecodeError:
            self.counts["frames that do not fit the DBC file"] += 1
            return
        for place, name in wanted[1]:
            if name in values:  # a multiplexed frame has only some of its signals
                self._hear(place, float(values[name]))

    def _encode(self, command: Sequence[float]) -> tuple[list[can.Message], list[float]]:
        sent = []
        for (raw, signal, grid), value in zip(self._fields, command, strict=True):
            raw[signal.name] = count = grid.count(value) if grid else (value - signal.offset) / signal.scale
            sent.append(signal.offset + signal.scale * count)
        frames = [
            can.Message(
                arbitration_id=message.frame_id,
                is_extended_id=message.is_extended_frame,
                is_fd=message.is_fd,
                data=message.encode(raw, scaling=False, strict=False),
            )
            for message, raw in self._frames
        ]
        return frames, sent

    def _transmit(self, frames: Sequence[can.Message], timeout_s: float) -> bool:
        assert self._bus
        try:
            for frame in frames:
                self._bus.send(frame, timeout_s)
        except _FAILURES:
            self._lose()
            return False
        return True

    def _send(self, command: Sequence[float]) -> list[float]:
        frames, sent = self._encode(command)
        self._transmit(frames, self.rig.dt / 10)
        return sent

    def _send_safe(self, confirm: bool) -> bool:
        assert self._bus
        with suppress(NotImplementedError, *_FAILURES):
            self._bus.flush_tx_buffer()
        return self._transmit(self._encode(self._safe)[0], ANSWER_S if confirm else self.rig.dt / 10)

    def _disconnect(self) -> None:
        if self._bus:
            self._bus.shutdown()
            self._bus = None


def _send_alone(arguments: Mapping[str, Any], frames: Sequence[can.Message]) -> None:
    with can.Bus(**arguments) as bus:
        for frame in frames:
            bus.send(frame, ANSWER_S)
        time.sleep(_LEAVE_S)
