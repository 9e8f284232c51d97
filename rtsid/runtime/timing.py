"""Where a tick's time goes."""

from __future__ import annotations

from rtsid._tick import Stopwatch

STEPS = ("read", "control", "write", "identify", "discern", "record", "adopt")
"""In the order in which a tick takes them."""
STAGES = (*STEPS, "compute", "lateness", "latency", "total")
"""Total is every step, and compute all but `adopt`. Latency runs from a sample's arrival to its command's leaving."""
READ, CONTROL, WRITE, IDENTIFY, DISCERN, RECORD, ADOPT, COMPUTE, LATENESS, LATENCY, TOTAL = range(len(STAGES))

QUANTILES = {"p50": 0.5, "p99": 0.99, "p999": 0.999, "max": 1.0}
_TICKS_KEPT = 5000


class Timing(Stopwatch):
    """`timing["compute"]["p99"]` is in microseconds."""

    def __init__(self) -> None:
        super().__init__(len(STAGES), _TICKS_KEPT)

    def __getitem__(self, stage: str) -> dict[str, float]:
        if stage not in STAGES:
            raise KeyError(f'there is no stage "{stage}", only {", ".join(STAGES)}')
        return {name: self.quantile(STAGES.index(stage), share) for name, share in QUANTILES.items()}

    def summary(self) -> dict[str, dict[str, float]]:
        return {f"{stage}_us": self[stage] | {"mean": self.mean(place)} for place, stage in enumerate(STAGES)}

    def __repr__(self) -> str:
        compute = self["compute"]
        return f"<Timing of {self.ticks} ticks: compute p50 {compute['p50']:.0f} µs, p99 {compute['p99']:.0f} µs>"
