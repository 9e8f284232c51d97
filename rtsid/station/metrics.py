"""A run's status as Prometheus metrics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BY_NAME = {"outputs": "output", "setpoints": "setpoint", "commands": "command", "parameters": "parameter"}
_COUNTS = {
    "ticks": "Ticks of the loop.",
    "missed": "Ticks that were skipped after a stall.",
    "samples": "Samples learned in this run.",
    "changes": "Changes of the rig that were detected.",
}


class _Collector:
    def __init__(self, summary: dict[str, Any]) -> None:
        self._summary = summary

    def collect(self) -> Iterator[Metric]:
        summary = self._summary
        for key, name in _BY_NAME.items():
            family = GaugeMetricFamily(f"rtsid_{name}", f"The latest value of each {name}.", labels=["name"])
            for label, value in summary[key].items():
                family.add_metric([label], value)
            yield family
        for key, text in _COUNTS.items():
            yield CounterMetricFamily(f"rtsid_{key}", text, summary[key])
        gauges = {
            "armed": ("1 while commands are sent.", summary["armed"]),
            "fault": ("1 after a fault.", summary["fault"] is not None),
            "model_trusted": ("1 if the model is trusted.", bool(summary["trust"] and summary["trust"]["ok"])),
            "run_seconds": ("The time since the first sample.", summary["time_s"]),
            "status_age_seconds": ("The time since the loop last reported.", summary["age_s"]),
            "tick_p50_seconds": ("The median work in a tick.", 1e-6 * summary["compute_us"]["p50"]),
            "tick_p99_seconds": ("The 99th percentile of the work in a tick.", 1e-6 * summary["compute_us"]["p99"]),
        }
        for name, (text, value) in gauges.items():
            yield GaugeMetricFamily(f"rtsid_{name}", text, value)


def exposition(summary: dict[str, Any]) -> bytes:
    return generate_latest(_Collector(summary))
