"""What a file holds, in figures."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rtsid.logs.recording import Recording
from rtsid.logs.samples import Log
from rtsid.logs.table import Floats


def summarise(log: Log) -> dict[str, Any]:
    table, sampling = log.table, log.sampling
    unknown = [] if sampling.dt else [f"The sample time is not known: {sampling.why_unknown}"]
    summary = {
        "kind": "recording" if log.recording else "log",
        "rows": table.rows,
        "dt": sampling.dt,
        "time": sampling.clock,
        "gaps": int(np.count_nonzero(sampling.gaps[1:])),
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
    } or {name: {**statistics(values), "unit": units[name]} for name, values in log.table.columns.items()}


def statistics(values: Floats) -> dict[str, float]:
    """Of the values that are there."""
    values = np.ascontiguousarray(values)  # a column of a table is strided, which halves the speed of each pass
    known = np.isfinite(values)
    missing = len(values) - int(np.count_nonzero(known))
    if missing == len(values):
        return {"mean": math.nan, "min": math.nan, "max": math.nan, "missing": missing}
    values = values[known] if missing else values
    with np.errstate(all="ignore"):
        mean = float(values.mean())
    return {"mean": mean, "min": float(values.min()), "max": float(values.max()), "missing": missing}


def summarise_run(recording: Recording) -> dict[str, Any]:
    rig, ticks = recording.header.rig, recording.ticks
    return {
        "outputs": [signal.name for signal in rig.outputs],
        "inputs": [signal.name for signal in rig.inputs],
        "started": recording.header.started,
        "ticks": len(ticks["time_s"]),
        "missed": int(np.nan_to_num(ticks["missed"]).sum()),
        "compute_us": _spread(ticks["compute_us"]),
        "lateness_us": _spread(ticks["lateness_us"]),
        "parameters": {name: float(values[-1]) for name, values in recording.parameters.items() if len(values)},
        "events": [{"time_s": time_s, "text": text} for time_s, text in recording.events],
        "ending": recording.ending,
    }


def _spread(values: Floats) -> dict[str, float] | None:
    if not len(values):
        return None
    return dict(zip(("p50", "p99", "max"), np.percentile(values, [50, 99, 100]).tolist(), strict=True))
