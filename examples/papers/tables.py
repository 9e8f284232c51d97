"""The papers' tables beside ours, in Markdown."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from discernment import Trace
from regression import Curve

# Local models and milliseconds a sample: Potts and Sammut's tables 1, 3 and 4.
PUBLISHED = {
    "2D function": {
        "Neural network": ("", "0.02 ± 0.00"),
        "nRBF": ("64 ± 0", "362.90 ± 5.21"),
        "nLWL": ("64 ± 0", "1.20 ± 0.00"),
        "RFWR": ("92 ± 3", "8.71 ± 0.28"),
        "LOLIMOT": ("64 ± 0", "2.08 ± 0.03"),
        "IMTI, published": ("64 ± 4", "0.82 ± 0.01"),
    },
    "Cart and pendulum": {
        "RFWR": ("136 ± 4", "37 ± 1"),
        "LOLIMOT": ("100 ± 0", "25 ± 4"),
        "IMTI, published": ("98 ± 30", "18 ± 0"),
    },
    "Flight": {
        "RFWR": ("26 ± 5", "18 ± 2"),
        "LOLIMOT": ("30 ± 0", "74 ± 9"),
        "IMTI, published": ("26 ± 5", "108 ± 1"),
    },
}


def regression(title: str, runs: list[dict[str, Curve]]) -> str:
    rows = []
    for name in runs[0]:
        models, milliseconds = PUBLISHED[title].get(name, ("", ""))
        curves = [run[name] for run in runs]
        ours = _spread([curve.models for curve in curves], 0) if curves[0].models else ""
        time = _spread([curve.microseconds for curve in curves], 1)
        rows.append([name, models, ours, milliseconds, time, _spread([curve.errors[-1] for curve in curves], 3)])
    header = ["Learner", "Models, paper", "Models, here", "ms, paper", "µs, here", "nRMSE, here"]
    return _table(f"{title}, after {curves[0].samples[-1]:,} samples", header, rows)


def discernment(runs: list[dict[str, dict[str, Trace]]]) -> str:
    rows = []
    for setting, estimators in runs[0].items():
        for name in estimators:
            traces = [run[setting][name] for run in runs]
            steps = _spread([trace.settling_steps() for trace in traces], 1)
            error = _spread([100 * np.median(trace.misses()[:, -1]) for trace in traces], 1)
            rows.append([setting, name, steps, error, _spread([trace.microseconds for trace in traces], 1)])
    return _table("Discernment", ["Setting", "Estimator", "Steps to 10%", "Error at step 50 (%)", "µs a step"], rows)


def _spread(values: list[float], digits: int) -> str:
    return f"{np.mean(values):,.{digits}f} ± {np.std(values, ddof=1):,.{digits}f}"


def _table(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {title}", "", *lines, ""])
