"""The live view of a run. It has a process of its own, so a slow terminal never delays a tick."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rtsid.report.keys import Keys, restored
from rtsid.runtime.result import Status

Update = tuple[Status, dict[str, float], str]
"""The status, the true parameters if they are known, and a line to show below."""
Views = Mapping[str, float | None]
"""The values of one quantity by their labels, such as measured and predicted. None is an estimator that is unsure."""

_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-~=+*#"
_TRACE_POINTS = 240  # the widest sparkline, in characters
_NARROWEST_TRACE = 10
_LABELS_WIDTH = 40  # of the columns to its left
_LINE_EVERY_S = 1.0


def show(
    messages: Iterator[Any],
    title: str,
    seconds: float | None,
    on_stderr: bool,
    lines: bool,
    keyboard: tuple[int, Path] | None,
) -> Iterator[None]:
    """Draws on a terminal. Elsewhere it prints the events and, if `lines`, a line a second.

    `keyboard` has the terminal to take keys from, and the run's socket.
    """
    console = Console(stderr=on_stderr, markup=False, highlight=False, emoji=False)
    updates = ((Status(*fields), truth, note) for fields, truth, note in messages)
    with contextlib.suppress(OSError):  # the terminal has hung up
        if console.is_terminal and not console.is_dumb_terminal:
            _draw(updates, Screen(title, seconds, console), console, keyboard)
        else:
            _print_lines(updates, console, lines)
    yield from ()


class Screen:
    def __init__(self, title: str, seconds: float | None, console: Console) -> None:
        self._title, self._seconds, self._console = title, seconds, console
        self._traces: defaultdict[tuple[str, str], deque[float]] = defaultdict(lambda: deque(maxlen=_TRACE_POINTS))

    def render(self, status: Status, truth: dict[str, float], note: str) -> Group:
        table = Table.grid(padding=(0, 1))
        table.add_column(style="bold", no_wrap=True, max_width=16)
        table.add_column(style="dim", no_wrap=True)
        table.add_column(justify="right", no_wrap=True, min_width=9)
        table.add_column(no_wrap=True)
        for (name, value), predicted in zip(status.outputs.items(), status.predictions, strict=False):
            wanted = {"set-point": status.setpoints[name]} if name in status.setpoints else {}
            self._add_rows(table, name, {"measured": value, "predicted": predicted} | wanted, "cyan")
        for name, value in status.commands.items() if status.armed else ():
            self._add_rows(table, name, {"command": value}, "yellow")
        for name in status.parameters:
            self._add_rows(table, name, _parameter_views(name, status, truth), "green")
        lines = [
            status.controller,
            f"error  {_errors(status)} (next sample; 1 is as good as repeating the last)",
            f"tick   {_tick(status)}",
            f"model  {trust_words(status.trust, status.own_model, with_reason=True)}",
            note,
        ]
        return Group(self._heading(status), table, *map(Text, filter(None, lines)))

    def _heading(self, status: Status) -> RenderableType:
        heading = Table.grid(padding=(0, 2))
        heading.add_row(
            Text(self._title, "bold"),
            Text("ARMED", "bold red") if status.armed else Text("not armed", "dim"),
            Text(f"{status.time_s:.1f} s"),
            ProgressBar(self._seconds, status.time_s, width=24) if self._seconds else Text("Ctrl-C stops"),
        )
        return heading

    def _add_rows(self, table: Table, name: str, views: Views, colour: str) -> None:
        """The views of one quantity share a scale, so that their traces can be compared."""
        width = min(max(self._console.width - _LABELS_WIDTH, _NARROWEST_TRACE), _TRACE_POINTS)
        for label, value in views.items():
            self._traces[name, label].append(math.nan if value is None else value)
        traces = {label: list(self._traces[name, label])[-width:] for label in views}
        finite = [value for trace in traces.values() for value in trace if math.isfinite(value)] or [0.0]
        bars = _ASCII_BARS if self._console.options.ascii_only else _BARS
        for row, (label, trace) in enumerate(traces.items()):
            line = Text(_sparkline(trace, min(finite), max(finite), bars), f"dim {colour}" if row else colour)
            table.add_row(Text("" if row else name), label, _shown(views[label], 4), line)


def _draw(updates: Iterable[Update], screen: Screen, console: Console, keyboard: tuple[int, Path] | None) -> None:
    keys, body, names = keyboard and Keys(keyboard[1]), Group(), list[str]()
    live = Live(
        console=console,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        get_renderable=lambda: Group(body, Text(keys.prompt(names), "bold")) if keys and body.renderables else body,
    )
    with live, restored(keyboard[0]) if keyboard else contextlib.nullcontext():
        for number, (status, truth, note) in enumerate(updates):
            if keyboard and keys and not number:  # only now, since an adapter may ask a question as it opens
                threading.Thread(target=keys.listen, args=(keyboard[0], live.refresh), daemon=True).start()
            _print_events(status, console)
            body, names = screen.render(status, truth, note), list(status.setpoints)
            live.refresh()
        keys = None


def _print_lines(updates: Iterable[Update], console: Console, lines: bool) -> None:
    due_s = _LINE_EVERY_S
    for status, truth, note in updates:
        _print_events(status, console)
        if status.time_s >= due_s and lines:
            due_s = status.time_s + _LINE_EVERY_S - 1e-6
            console.print(plain_line(status, truth, note), soft_wrap=True)


def plain_line(status: Status, truth: dict[str, float], note: str) -> str:
    signals = status.outputs | (status.commands if status.armed else {})
    parts = [" ".join(f"{name} {value:.4g}" for name, value in signals.items())]
    if status.setpoints:
        parts.append("set-point " + " ".join(f"{name} {value:.4g}" for name, value in status.setpoints.items()))
    for name in status.parameters:
        views = _parameter_views(name, status, truth)
        parts.append(f"{name}: " + ", ".join(f"{label} {_shown(value, 3)}" for label, value in views.items()))
    parts += [status.controller, f"error {_errors(status)}", f"tick {_tick(status)}"]
    parts += [f"model {trust_words(status.trust, status.own_model)}", note]
    return f"{status.time_s:7.1f} s  " + " | ".join(filter(None, parts))


def _print_events(status: Status, console: Console) -> None:
    for time_s, text in status.events:
        console.print(f"{time_s:7.1f} s  {text}", soft_wrap=True)


def _parameter_views(name: str, status: Status, truth: dict[str, float]) -> Views:
    views: dict[str, float | None] = {"true": truth[name]} if name in truth else {}
    views["discerned"], estimate = status.parameters[name], status.estimates[name]
    if "cdn" in estimate:
        views["CDN"] = estimate["cdn"]
    return views


def _shown(value: float | None, digits: int) -> str:
    return "unsure" if value is None else f"{value:.{digits}g}"


def _errors(status: Status) -> str:
    return ", ".join(f"{name} {error:.3g}" for name, error in status.errors.items())


def _tick(status: Status) -> str:
    return f"{status.compute_us[0]:.0f} us (99%: {status.compute_us[1]:.0f} us), {status.missed} missed"


def trust_words(trust: tuple[bool, list[str]] | None, own_model: bool, with_reason: bool = False) -> str:
    if trust is None:
        return "none yet"
    ok, reasons = trust
    doubt = "for saving not ready yet (control has its own)" if own_model else "not trusted"
    return "trusted" if ok else doubt + (f": {reasons[0]}" if with_reason and reasons else "")


def _sparkline(values: Sequence[float], low: float, high: float, bars: str) -> str:
    scale = (len(bars) - 1) / (high - low) if high > low else 0.0
    return "".join(bars[round((value - low) * scale)] if math.isfinite(value) else " " for value in values)
