"""The parts that a report is made of. They hold plain text, which the page escapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rtsid.report.charts import Chart

_WRITTEN_OUT = 1000, 1e9  # a number between these gets commas, and no exponent


class Grid(NamedTuple):
    """A table on the page."""

    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    texts: int = 1
    """How many columns, from the left, hold text and not numbers."""

    @property
    def filled(self) -> list[int]:
        """The columns that are shown: those with something in them."""
        return [k for k, cells in enumerate(zip(*self.rows, strict=True)) if any(cells)]


class Tile(NamedTuple):
    """A headline figure at the top of the page."""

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
    rounded, (least, most) = float(f"{value:.{digits}g}"), _WRITTEN_OUT
    return (f"{rounded:,.0f}" if least <= abs(rounded) < most else f"{rounded:.{digits}g}").replace("-", "−")


def span(low: float, high: float, digits: int = 4) -> str:
    """An interval as "low to high". It is empty if it has no width, as when none could be found."""
    return f"{number(low, digits)} to {number(high, digits)}" if low < high else ""


def with_unit(name: str, units: Mapping[str, str]) -> str:
    unit = units.get(name)
    return f"{name} ({unit})" if unit and not name.endswith((f"({unit})", f"[{unit}]")) else name
