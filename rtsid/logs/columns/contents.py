"""What a file holds, in figures."""

from __future__ import annotations

from typing import Any

import numpy as np

from rtsid.logs.overview import statistics
from rtsid.logs.recording import TICK_COLUMNS, Recording
from rtsid.logs.samples import Log


def summarise(log: Log) -> dict[str, Any]:
    """A log's size, timing and columns, as plain data for JSON."""
    table, sampling = log.table, log.sampling
    unknown = [] if sampling.dt else [f"The sample time is not known: {sampling.why_unknown}"]
    summary = {
        "kind": "recording" if log.recording else "log",
        "rows": log.rows,
        "dt": sampling.dt,
        "time": sampling.clock,
        "gaps": log.recording.overview.gaps if log.recording else int(np.count_nonzero(sampling.gaps[1:])),
        "columns": _columns(log),
        "skipped": table.skipped,
        "notes": log.notes + unknown,
    }
    return summary | summarise_run(log.recording) if log.recording else summary


def _columns(log: Log) -> dict[str, dict[str, Any]]:
    """Of a log that is resampled, the values that were read, with how many there are and their usual step."""
    units = log.table.units
    return {
        name: {**statistics(values), "unit": units[name], "rows": len(values), "dt": trace.step_s or None}
        for trace in log.traces
        for name, values in trace.columns.items()
    } or {name: {**log.statistics(name), "unit": units[name]} for name in log.table.columns}


def summarise_run(recording: Recording) -> dict[str, Any]:
    """What only a recording tells: its rig, its ticks' timing, its events and how it ended."""
    rig, overview = recording.header.rig, recording.overview
    return {
        "outputs": [signal.name for signal in rig.outputs],
        "inputs": [signal.name for signal in rig.inputs],
        "started": recording.header.started,
        "ticks": overview.ticks.rows,
        "missed": int(np.nan_to_num(overview.ticks.sums[TICK_COLUMNS.index("missed")])),
        **{name: histogram.spread() for name, histogram in overview.timing.items()},
        "parameters": {name: float(values[-1]) for name, values in recording.parameters.items() if len(values)},
        "events": [{"time_s": time_s, "text": text} for time_s, text in recording.events],
        "ending": recording.ending,
    }
