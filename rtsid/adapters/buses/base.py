"""Makes samples of signals that arrive apart, and holds every such link to the same safety rules."""

from __future__ import annotations

import math
import threading
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rtsid._link import PhaseLock
from rtsid.adapters.base import Adapter, Reading
from rtsid.adapters.cadence import plain_rate
from rtsid.adapters.columns import SignalColumns
from rtsid.adapters.dialect import LinkSettings
from rtsid.errors import InputError, RigError
from rtsid.logs.columns.derived import feeding, sources
from rtsid.logs.names import find, listed
from rtsid.rig import SLOWEST_HZ, Rig, Signal

ANSWER_S = 1.0
"""How long a device or a broker may take to confirm something."""
FIRST_VALUE_S = 15.0  # longer than the 10 s between samples at the slowest rate
_OVERDUE = 2.5  # of a signal's own interval: one message may be lost, and the next late
_ARRIVALS, _LISTEN_S = 3, 1.0  # the least from which the interval of a signal is taken
_LONG_INTERVAL = 0.9  # the quantile of those intervals that "overdue" goes by, so that jitter is allowed for
_FASTEST_UNASKED_HZ = 100.0  # a drive may report at 1 kHz, which a loop follows only if --rate says so
_ROUNDING = 1e-6  # of a field's step: a limit this near to a whole number of steps lies on it


class BusAdapter(Adapter):
    """A tick's sample has the newest value of each signal. An output that is overdue is NaN, which the loop names.

    An input that is only observed holds for as long as the link does, since many are sent only when they change.
    """

    def __init__(self, settings: LinkSettings, addresses: Mapping[str, str]) -> None:
        super().__init__(Rig(settings.outputs, settings.inputs, settings.rate_hz or 50))
        settings.refuse_text_options("a bus")
        if not settings.outputs:
            raise InputError(f"say what to read from {settings.port}, with --outputs.")
        self.name, self._settings = settings.port, settings
        observed = [signal.name for signal in settings.inputs if not signal.limited]
        self._read_names = list(sources([signal.name for signal in settings.outputs] + observed, settings.signals))
        outputs = feeding([signal.name for signal in settings.outputs], settings.signals)
        self._timed = [place for place, name in enumerate(self._read_names) if name in outputs]
        known = [*self._read_names, *(signal.name for signal in self.rig.driven)]
        if stray := next((name for name in addresses if find(name, known) is None), None):
            raise InputError(f'--map names "{stray}", and the signals are {listed(known)}.')
        self._addresses = {name.casefold(): address for name, address in addresses.items()}
        self._units: dict[str, str] = {}
        count = len(self._read_names)
        self._values, self._heard_s, self._patience_s = [math.nan] * count, [-math.inf] * count, [math.inf] * count
        self._arrivals: list[list[float]] | None = [[] for _ in range(count)]  # only while opening
        self._news = threading.Event()
        self._pacer, self._read_s, self._lost_s = self._timed[0], -math.inf, -math.inf
        self._armed = self._stopped = self._owes_stop = self._gap = False
        self._safe = self._sent = [signal.safe_value for signal in self.rig.driven]

    @abstractmethod
    def _connect(self) -> None:
        """Raises InputError. From then on, each value that arrives goes to `_hear`."""

    @abstractmethod
    def _send(self, command: Sequence[float]) -> list[float]:
        """Without waiting or queueing. Returns the values as they went out."""

    @abstractmethod
    def _send_safe(self, confirm: bool) -> bool:
        """With `confirm` it may wait, and says whether the values have left."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _listen(self, seconds: float) -> None:
        """Takes what has arrived, and waits so long if nothing has. This one is for a link with its own thread."""
        if seconds > 0:
            self._news.wait(seconds)
            self._news.clear()

    def _address(self, name: str) -> str | None:
        return self._addresses.get(name.casefold())

    def _hear(self, place: int, value: float) -> None:
        self._values[place], self._heard_s[place] = value, time.monotonic()
        if (arrivals := self._arrivals) is not None:
            arrivals[place].append(self._heard_s[place])

    def _lose(self) -> None:
        """May be called from any thread."""
        self._lost_s = time.monotonic()
        if not self.reconnecting:
            self.counts["disconnections"] += 1
            self.events.append(f"{self.name} is gone; trying to reconnect.")
            if self._armed or self._owes_stop:
                self.events.append("the rig may still be running on its last command.")
        self.disarmed = self.reconnecting = True

    def open(self) -> None:
        self._connect()
        intervals = [np.diff(times) for times in self._first_arrivals()]
        usual_s = {place: float(intervals[place].mean()) for place in self._timed}
        self._pacer = min(usual_s, key=usual_s.__getitem__)
        own_hz = min(max(plain_rate(1 / usual_s[self._pacer]), SLOWEST_HZ), _FASTEST_UNASKED_HZ)
        outputs, inputs = (map(self._with_unit, signals) for signals in (self.rig.outputs, self.rig.inputs))
        self.rig = Rig(outputs, inputs, self._settings.rate_hz or own_hz)
        for place in self._timed:
            self._patience_s[place] = _OVERDUE * max(float(np.quantile(intervals[place], _LONG_INTERVAL)), self.rig.dt)
        self._columns = SignalColumns(self._settings, self._read_names, self.rig.dt)
        self._columns.select(self.rig)
        self._phase, self.paced = PhaseLock(self.rig.dt), True

    def arm(self) -> None:
        self._armed, self._stopped = True, False
        self.events.append(f"if {self.name} fails, nothing here can make the rig safe: give the device a timeout.")

    def wait(self, deadline: float) -> float:
        earliest, latest = self._phase.window(deadline)
        while True:
            heard_s = self._heard_s[self._pacer]
            arrived = heard_s if heard_s > self._read_s else None
            if (left_s := (latest if arrived is None else earliest) - time.monotonic()) <= 0:
                return self._phase.settle(deadline, arrived)
            self._listen(left_s)

    def read(self) -> Sequence[Reading]:
        self._listen(0)
        self._read_s = now = time.monotonic()
        if self._silent(now):
            self._gap = True
            return []
        if self.reconnecting or self._gap:
            self._welcome_back()
        values = [
            value if now - heard_s <= patience_s else math.nan
            for value, heard_s, patience_s in zip(self._values, self._heard_s, self._patience_s, strict=True)
        ]
        gap, self._gap, self.age_s = self._gap, False, max(now - self._heard_s[self._pacer], 0)
        y, u = self._columns.split(values, gap)
        return [Reading(y, u if len(u) > len(self._safe) else None, None, gap)]

    def write(self, command: Sequence[float]) -> Sequence[float] | None:
        # What is sent into a silent link may wait there, and be applied when it is long out of date.
        if self._armed and not self.disarmed and not self._silent(time.monotonic()):
            self._sent = self._send(command)
        return self._sent

    def safe_stop(self) -> None:
        if not self._armed:
            return
        self._armed, self._stopped, self._owes_stop, self._sent = False, True, True, self._safe
        self._owes_stop = not self._send_safe(confirm=True)
        if self._owes_stop:
            raise RigError(f"{self.name} did not take them.")

    def close(self) -> None:
        try:
            with suppress(RigError):
                self.safe_stop()
        finally:
            self._disconnect()

    def _silent(self, now: float) -> bool:
        return all(
            now - self._heard_s[place] > self._patience_s[place] or self._heard_s[place] < self._lost_s
            for place in self._timed
        )

    def _welcome_back(self) -> None:
        """A device that was silent may have missed the safe values, even if the link took them."""
        if self.reconnecting:
            self.reconnecting = False
            self.events.append(f"{self.name} is back, disarmed.")
        if self._stopped:
            self._send_safe(confirm=False)

    def _first_arrivals(self) -> list[list[float]]:
        """Listens until each input is known, and the pace of each output."""
        arrivals, started = self._arrivals or [], time.monotonic()
        patience_s = max(FIRST_VALUE_S, _OVERDUE * self.rig.dt)
        while lacking := [place for place, times in enumerate(arrivals) if not self._known(place, times)]:
            for place in lacking:
                if time.monotonic() - max(started, self._heard_s[place]) > patience_s:
                    raise InputError(self._unheard(place, patience_s))
            self._listen(0.05)
        self._arrivals = None
        return arrivals

    def _known(self, place: int, times: list[float]) -> bool:
        if place not in self._timed:
            return bool(times)
        return len(times) >= _ARRIVALS and times[-1] - times[0] >= _LISTEN_S

    def _unheard(self, place: int, seconds: float) -> str:
        name = self._read_names[place]
        where = f" at {address}" if (address := self._address(name)) else ""
        return f'{self.name} gave no new "{name}"{where} in {seconds:g} s. Check --map, or give a slow rig its --rate.'

    def _with_unit(self, signal: Signal) -> Signal:
        return replace(signal, unit=signal.unit or self._units.get(signal.name, ""))


class Quantizer:
    """Rounds an input to what an integer field carries, without leaving the limits for anything but the safe value."""

    def __init__(self, signal: Signal, step: float, origin: float, counts: tuple[int, int], field: str) -> None:
        self._step, self._origin, self._safe = step, origin, signal.safe_value
        low, high = sorted((limit - origin) / step for limit in (signal.low, signal.high))
        self._least, self._most, safe = (
            math.ceil(low - _ROUNDING),
            math.floor(high + _ROUNDING),
            (self._safe - origin) / step,
        )
        if not counts[0] <= min(self._least, round(safe)) <= max(self._most, round(safe)) <= counts[1]:
            ends = sorted(origin + step * count for count in counts)
            raise InputError(f'{field} holds {ends[0]:g} to {ends[1]:g}. Narrow the limits of "{signal.name}".')
        if self._least >= self._most or abs(safe - round(safe)) > _ROUNDING:
            raise InputError(f'{field} has steps of {abs(step):g}, too coarse for "{signal.name}" or its safe value.')

    def count(self, value: float) -> int:
        count = round((value - self._origin) / self._step)
        return count if value == self._safe else min(max(count, self._least), self._most)

    def value(self, count: int) -> float:
        return self._origin + self._step * count


def integer_range(bits: int, signed: bool) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
