"""A sketch that prints its samples as lines of text, and reads commands the same way."""

from __future__ import annotations

import difflib
import math
from collections.abc import Sequence
from dataclasses import replace

from rtsid.adapters.base import Reading
from rtsid.adapters.cadence import Cadence
from rtsid.adapters.columns import SignalColumns
from rtsid.adapters.dialect import BOOT_S, REORDERED_S, Dialect, LinkSettings
from rtsid.adapters.steady import SteadyLines
from rtsid.adapters.strays import EchoReader, StaleFilter
from rtsid.adapters.template import CommandTemplate, line_bytes
from rtsid.errors import InputError
from rtsid.logs.columns.derived import sources
from rtsid.logs.names import find, listed, require, unnamed
from rtsid.logs.text.lines import Record
from rtsid.logs.timing.clock import RigClock, unwrapped_step
from rtsid.rig import FASTEST_HZ, SAME_RATE, SLOWEST_HZ, Rig, Signal

_START_AT_S = (2.5, 6.0)  # after the bootloader, and once more for a slow setup()
_MISSING_AFTER_S = 2.0  # of lines without a name that was asked for: a boot log is over sooner
_LINES_TO_RECOGNISE = 3.5  # a cut line, two that are alike, and some slack
_LINES_FOR_A_RATE = 2  # more, after the first sample
_SIMILAR = 0.65  # by difflib's ratio: "pmw" is just near enough to "pwm"
_STAMP = "stamp"


class TextDialect(Dialect):
    def __init__(self, settings: LinkSettings) -> None:
        super().__init__(settings)
        self._driven = [signal for signal in settings.inputs if signal.limited]
        self._template = CommandTemplate(settings.command, self._driven)
        printed = [s.name for s in settings.outputs] + [s.name for s in settings.inputs if not s.limited]
        self._wanted = sources(printed, settings.signals)
        self._reader = EchoReader(self._wanted, settings.columns)
        self.counts = self._reader.skipped
        self._cadence = Cadence()
        self._steady = SteadyLines(settings.columns)  # fed only if no outputs are named, to list what there is
        self._start_times: list[float] = []
        self._started = False
        self._heard = 0
        self._named_s = math.inf  # when the names on the lines first became plain
        self._names: tuple[str, ...] = ()
        self._clock_values = [math.nan, math.nan]
        self._needs_stamps = False
        self._stamp_place: int | None = None
        self._stamp: int | None = None  # of the newest sample, until a command has named it
        self._last: tuple[bytes, Sequence[float]] = b"", [signal.safe_value for signal in self._driven]

    def connected(self, now: float, will_arm: bool) -> None:
        self._stale = StaleFilter(now)
        self._needs_stamps = self.settings.stamped and will_arm and bool(self._driven)
        if self.rig:
            self._reader.restart()
        if will_arm and self.settings.start:
            self.speaks_at_s, *self._start_times = (now + delay_s for delay_s in _START_AT_S)

    def feed(self, data: bytes, now: float) -> list[Reading]:
        data = self._stale.feed(data, now)
        records = self._reader.feed(data) if data else []
        if not self.rig:
            self._heard += len(data)
            if not self.settings.outputs:
                self._steady.feed(data, now)
                if self._steady.series.lasted_s >= _MISSING_AFTER_S:  # no sooner, since frames may follow a boot log
                    raise InputError(self.unrecognised())
                return []
            records = self._listen(records, now)
        return [reading for record in records if (reading := self._reading(record))]

    def unprompted(self, now: float) -> bytes:
        self._started, self.speaks_at_s = True, self._start_times.pop() if self._start_times else math.inf
        return b"".join(map(line_bytes, self.settings.start))

    def patience_s(self) -> float:
        slowest_hz = SLOWEST_HZ if self._reader.names and not self._lacking() else math.inf
        lines = _LINES_TO_RECOGNISE + (_LINES_FOR_A_RATE if self._cadence.records else 0)
        return max(BOOT_S, lines / (self.settings.rate_hz or slowest_hz))

    def unrecognised(self) -> str:
        port, reader = self.settings.port, self._reader
        if names := self._steady.series.reader.names:
            return f"{port} prints {listed(names)}. Say which are --outputs and which --inputs."
        self._require_names()
        if self._cadence.records:
            return f"{port} sent too few samples to tell their rate. Give --rate."
        if self._heard:
            last = f", such as {reader.messages[-1][:60]!a}" if reader.messages else ""
            return f"{port} sent {self._heard} bytes but no samples{last}. Check --baud, or try `rtsid probe`."
        if self.settings.datagrams:
            return (
                f"{port} sent nothing in {self.patience_s():g} s. The firmware bridge needs --protocol framed, and a "
                "sketch that sends to a fixed port of this computer needs --option listen=PORT."
            )
        if self.settings.start and not self._started:
            return f"{port} sent nothing in {self.patience_s():g} s, and --start lines are sent only with --arm."
        return (
            f"{port} sent nothing in {self.patience_s():g} s. "
            "A sketch that waits to be told needs --start, one that only answers commands needs its safe command "
            "as --start and a --rate, and a TCLab needs --protocol tclab."
        )

    def arm(self) -> bytes:
        if self._driven:
            example = self._template.format([signal.safe_value for signal in self._driven])[0].decode().strip()
            self.events.append(
                f'commands go out as text, such as "{example}". If this program is killed, it cannot make the rig '
                "safe: give the sketch a timeout, or use the firmware bridge."
            )
        if self._driven and self.settings.datagrams and not self.settings.stamped:
            self.events.append("without stamps, the sketch applies a line that UDP delivers late.")
        return b"" if self._started else self.unprompted(0)

    def command(self, values: Sequence[float], now: float) -> tuple[bytes, Sequence[float]]:
        line, sent = self._template.format(values)
        if self.settings.stamped:
            if self._stamp is None:  # the sketch takes one command for each sample, and may have missed this one
                return self._last
            body = line.rstrip(b"\r\n")
            line, self._stamp = b"%s @%d%s" % (body, self._stamp, line[len(body) :]), None
            self._last = line, sent
        self._reader.unanswered.append(sent)
        return line, sent

    def safe_message(self) -> bytes:
        safe = self._template.format([signal.safe_value for signal in self._driven])[0] if self._driven else b""
        return safe + b"".join(map(line_bytes, self.settings.stop))

    def stop(self) -> bytes:
        self._started = False
        return self.safe_message()

    def stop_takes_s(self) -> float:
        """Many sketches read one line for each that they print, and a command may wait ahead of the message."""
        return (len(self.safe_message().splitlines()) + 1) * self._dt if self.rig else 0.0

    def farewell(self) -> bytes:
        started, self._started = self._started, False
        return b"".join(map(line_bytes, self.settings.stop)) if started else b""

    def _lacking(self) -> list[str]:
        return [name for name in self._wanted if find(name, self._reader.names) is None]

    def _require_names(self) -> None:
        settings, names = self.settings, self._reader.names
        if names and names[0] == unnamed(0) and self._lacking():
            raise InputError(
                f'{settings.port} prints {len(names)} values a line with no header, so "{self._lacking()[0]}" is '
                "unknown. Name them in order with --columns: a header from the sketch's start is not printed again."
            )
        advice = {signal.name: "Check --outputs." for signal in settings.outputs}
        advice |= {s.name: f"Check --inputs. To drive it, write {s.name}=low:high." for s in settings.inputs}
        for name in self._lacking() if names else ():
            require(name, names, settings.port, advice.get(name, "Check --signal."))

    def _listen(self, records: list[Record], now: float) -> list[Record]:
        """Holds the records until the rig is known."""
        settings, names = self.settings, self._reader.names
        self._named_s = min(self._named_s, now) if names else math.inf
        if names == (unnamed(0),) and len(self._wanted) == 1 and self._lacking():
            self._reader = EchoReader(self._wanted, self._wanted)  # a lone number can be nothing else
            self.counts = self._reader.skipped
        # Lines with none of our names may be a calibration, with the samples still to come.
        ours = any(find(s.name, names) is not None for s in settings.outputs + settings.inputs)
        if now - self._named_s >= _MISSING_AFTER_S and (ours or names[0] == unnamed(0)):
            self._require_names()
        if records:
            self.speaks_at_s, self._start_times = math.inf, []
        self._cadence.add(records, now)
        measure = settings.rate_hz is None or settings.signals  # a derived rate needs the true time between lines
        if not (self._cadence.known if measure else self._cadence.records):
            return []
        self._adopt(self._cadence.rate_hz(self._reader.units, settings.time) if measure else settings.rate_hz)
        records, self._cadence = self._cadence.records, Cadence()
        return records

    def _adopt(self, line_rate_hz: float | None) -> None:
        settings, reader = self.settings, self._reader
        assert line_rate_hz
        if self._needs_stamps and find(_STAMP, reader.names) is None:
            raise InputError(
                f'{settings.port} prints no "{_STAMP}", so it would apply a command that UDP delivers late. Use '
                "tcp:// or frames, or add stamps as docs/networks.md shows. --option stamps=false drives it regardless."
            )
        rate_hz = settings.rate_hz or min(max(line_rate_hz, SLOWEST_HZ), FASTEST_HZ)
        self._dt = 1 / (rate_hz if math.isclose(rate_hz, line_rate_hz, rel_tol=SAME_RATE) else line_rate_hz)
        derived = SignalColumns(settings, reader.names, self._dt).derived
        units = dict(zip(reader.names, reader.units, strict=True)) | derived.units

        def with_unit(signal: Signal) -> Signal:
            place = find(signal.name, derived.names)
            return signal if place is None or signal.unit else replace(signal, unit=units[derived.names[place]])

        self.rig = Rig(map(with_unit, settings.outputs), map(with_unit, settings.inputs), rate_hz)
        self.events += map(str, reader.notes)
        for signal in settings.inputs:
            if find(signal.name, derived.names) is None and (near := _misspelled(signal.name, derived.names)):
                self.events.append(f'the board does not print "{signal.name}", but it prints "{near}". Check --inputs.')

    def _reading(self, record: Record) -> Reading | None:
        if record.names is not self._names:
            assert self.rig
            self._names, self._columns = record.names, SignalColumns(self.settings, record.names, self._dt)
            self._columns.select(self.rig)
            self._stamp_place = find(_STAMP, record.names)
            units = self._reader.units if record.names == self._reader.names else [""] * len(record.names)
            self._clock = RigClock.find(record.names, units, self._dt, self.settings.time)
        time_s, gap = None, record.gap
        if self._clock:
            if self.settings.datagrams and 0 < self._clock.behind_s(record.values) <= max(REORDERED_S, self._dt):
                self.counts["samples out of order"] += 1
                return None
            time_s, late = self._clock.advance(record.values)
            gap |= late
            if time_s is not None:
                self._watch_for_reset(record.values[self._clock.index])
        if self._stamp_place is not None and math.isfinite(stamp := record.values[self._stamp_place]):
            self._stamp = int(stamp)
        y, u = self._columns.split(record.values, gap)
        return Reading(y, u, time_s, gap, self.settings.inputs_before)

    def _watch_for_reset(self, stamp: float) -> None:
        """The clock fell back and runs on from there. One low value alone is a line that lost a digit."""
        (before, last), self._clock_values = self._clock_values, [self._clock_values[1], stamp]
        if last < stamp < before and unwrapped_step(last - before, 3 * (stamp - last)) < 0:
            self.counts["board resets"] += 1
            self.events.append("the board has been reset.")
            self.disarmed = True


def _misspelled(name: str, printed: Sequence[str]) -> str | None:
    """A driven input need not be printed, so a slip in its name would pass unseen."""
    return next(iter(difflib.get_close_matches(name, printed, n=1, cutoff=_SIMILAR)), None)
