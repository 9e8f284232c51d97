"""The sections that show how a run went: its events and its timing."""

from __future__ import annotations

from collections.abc import Iterator

from rtsid.logs.columns.contents import summarise_run
from rtsid.logs.recording import Recording
from rtsid.report.charts import Series, chart
from rtsid.report.section import Grid, Section, number
from rtsid.runtime.result import Result

_MOST_EVENTS = 200
_MEASURES = {"compute_us": "work in a tick", "lateness_us": "lateness of its start"}


def result_sections(result: Result) -> Iterator[Section]:
    if len(times := result.trace.time_s):
        charts = [chart(name, "time (s)", [Series(times, row, "input")], "strip") for name, row in result.trace.items()]
        yield Section("The run", "Every signal, as in the result's trace.", charts)
    compute = result.timing["compute"]
    text = f"{result.ticks:,} ticks, {result.missed:,} missed. A tick took {compute['p50']:.0f} µs"
    yield _event_section(f"{text} (99%: {compute['p99']:.0f} µs).", result.events)


def _event_section(text: str, events: list[tuple[float, str]]) -> Section:
    if len(events) > _MOST_EVENTS:
        text += f" Of {len(events):,} events, these are the first and the last."
        events = events[: _MOST_EVENTS // 2] + events[-_MOST_EVENTS // 2 :]
    rows = [[f"{time_s:.2f}", what] for time_s, what in events]
    return Section(
        "Events",
        text if rows else f"{text} Nothing happened that the loop had to report.",
        grids=[Grid(["time (s)", "event"], rows, 2)] if rows else [],
    )


def run_sections(recording: Recording) -> Iterator[Section]:
    run, ending = summarise_run(recording), recording.ending or {}
    text = f"The run started at {run['started']}."
    if ending.get("fault"):
        text += f" It ended with a fault: {ending['fault']}"
    yield _event_section(text, recording.events)
    if run["ticks"]:
        charts = [
            chart(f"{title} (µs)", "time (s)", [Series(*recording.history(key), "input")])
            for key, title in _MEASURES.items()
        ]
        rows = [[title, *(number(value, 3) for value in run[key].values())] for key, title in _MEASURES.items()]
        text = f"{run['ticks']:,} ticks of {number(1e6 * recording.header.rig.dt)} µs, and {run['missed']:,} missed."
        yield Section("Timing", text, charts, [Grid(["µs", "median", "99%", "worst"], rows)])
