"""A value with its 95% interval. A gain and a parameter's estimate answer alike, by attribute and by key."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

NORMAL_95 = 1.96  # half of a normal distribution's 95% interval, in standard deviations


class _Interval:
    """`x in estimate` asks whether the interval holds x."""

    value: float
    low: float
    high: float

    def __contains__(self, value: Any) -> bool:
        return bool(self.low <= value <= self.high)

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


@dataclass(frozen=True)
class Estimate(_Interval):
    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high

    def __getitem__(self, key: str) -> Any:
        if key != "interval" and key not in vars(self):
            raise KeyError(key)
        return getattr(self, key)


class ParameterEstimate(_Interval, dict[str, Any]):
    """A physical parameter's estimate, with keys such as `value` and `interval`. As a dict, it is ready for JSON."""

    def __missing__(self, key: str) -> float:
        if key not in ("low", "high"):
            raise KeyError(key)
        return float(self["interval"][key == "high"])

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __contains__(self, wanted: Any) -> bool:
        return dict.__contains__(self, wanted) if isinstance(wanted, str) else super().__contains__(wanted)


Estimates = dict[str, ParameterEstimate]
