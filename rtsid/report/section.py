"""The parts that a report is made of. They hold plain text, which the page escapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rtsid.report.charts import Chart


class Grid(NamedTuple):
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    texts: int = 1
    """How many columns, from the left, hold text and not numbers."""

    @property
    def filled(self) -> list[int]:
        """The columns that are shown: those with something in them."""
        return [k for k, cells in enumerate(zip(*self.rows, strict=True)) if any(cells)]


class Tile(NamedTuple):
    label: str
    value: str
    unit: str
    detail: str


@dataclass
class Section:
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    grids: Sequence[Grid] = ()
    items: Sequence[str] = ()


def number(value: float, digits: int = 4) -> str:
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞" if value > 0 else "−∞"
    rounded = float(f"{value:.{digits}g}")
    return (f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e9 else f"{rounded:.{digits}g}").replace("-", "−")


def span(low: float, high: float, digits: int = 4) -> str:
    """Empty if there is no width to it, as when an interval could not be found."""
    return f"{number(low, digits)} to {number(high, digits)}" if low < high else ""


def with_unit(name: str, units: Mapping[str, str]) -> str:
    unit = units.get(name)
    return f"{name} ({unit})" if unit and not name.endswith((f"({unit})", f"[{unit}]")) else name
