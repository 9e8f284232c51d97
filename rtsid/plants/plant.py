"""A rig's equations of motion, with names and usual ranges."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid._physics import Diverged, Dynamics, SampledPlant
from rtsid._statespace import StateSpace
from rtsid.errors import InputError, RigError
from rtsid.plants import jit

Array = NDArray[np.float64]
Ranges = Mapping[str, tuple[float, float]]
Parameters = Mapping[str, float] | ArrayLike | None

LONGEST_DELAY = 1000
MOST_SUBSTEPS = 1024


class Plant:
    """`derivative(z, u, p)` gets the states, inputs and parameters as arrays, in the order named, and returns dz/dt.

    Each name comes with its usual range, and estimates of a parameter stay inside it. `measured` names the states
    that the rig reports (all by default), `angles` those that it may report wrapped, and an input acts `delay` samples
    late. `nominal` holds typical parameter values. A sample takes `substeps` Runge-Kutta steps: by default, as many
    as the equations need.
    """

    def __init__(
        self,
        derivative: Callable[[Array, Array, Array], Any] | jit.Compiled,
        dt: float,
        states: Ranges,
        inputs: Ranges | None = None,
        parameters: Ranges | None = None,
        *,
        measured: Iterable[str] | None = None,
        delay: int = 0,
        angles: Iterable[str] = (),
        nominal: Mapping[str, float] | None = None,
        substeps: int | None = None,
        name: str | None = None,
    ) -> None:
        if not (callable(derivative) or isinstance(derivative, jit.Compiled)):
            raise InputError("a plant's derivative must be a function of (z, u, p).")
        if not (isinstance(dt, int | float | np.number) and 0 < dt < math.inf):
            raise InputError(f"a plant's dt must be a positive number of seconds, not {dt!r}.")
        self._derivative, self.dt = derivative, float(dt)
        self.name = name or str(getattr(derivative, "__name__", "plant"))
        self.states, self.inputs = _ranges("states", states), _ranges("inputs", inputs or {})
        self.parameters = _ranges("parameters", parameters or {})
        names = [*self.states, *self.inputs, *self.parameters]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f'"{twice}" is named twice among the states, inputs and parameters.')
        self.measured = _among("measured", self.states if measured is None else measured, self.states)
        if not self.measured:
            raise InputError("a plant needs at least one measured state.")
        self.angles = _among("angles", angles, self.states)
        self.delay = _count("delay", delay, 0, LONGEST_DELAY)
        self.nominal = {name: _middle(low, high) for name, (low, high) in self.parameters.items()}
        for known in _among("nominal", nominal := nominal or {}, self.parameters):
            if not (isinstance(nominal[known], int | float | np.number) and math.isfinite(nominal[known])):
                raise InputError(f'nominal: "{known}" must be a finite number, not {nominal[known]!r}.')
            self.nominal[known] = float(nominal[known])
        self._stated: dict[str, Any] = {"nominal": nominal, "substeps": substeps}
        self._check_derivative()
        self.substeps = self._enough_substeps() if substeps is None else _count("substeps", substeps, 1, MOST_SUBSTEPS)
        self._plain = self._dynamics(self.substeps)

    def __repr__(self) -> str:
        return f"<Plant {self.name}: {', '.join(self.inputs)} -> {', '.join(self.measured)}, dt={self.dt:g}>"

    def replace(self, **changes: Any) -> Plant:
        """The same equations with some of the constructor's arguments changed, such as `dt` or `measured`."""
        kept = ("dt", "states", "inputs", "parameters", "measured", "delay", "angles", "name")
        arguments = {name: getattr(self, name) for name in kept} | self._stated
        if changes.get("dt", self.dt) != self.dt:
            arguments["substeps"] = None
        changed = Plant(self._derivative, **arguments | changes)
        if "_compiled" in vars(self) and not changes.keys() & {"states", "inputs", "parameters"}:
            changed._compiled = self._compiled
        return changed

    def values(self, p: Parameters = None) -> Array:
        """Parameters in the plant's order. Those that a mapping leaves out are nominal."""
        if p is None or isinstance(p, Mapping):
            _among("parameters", p or (), self.parameters)
            p = list({**self.nominal, **(p or {})}.values())
        return np.asarray(p, dtype=np.float64)

    def derivative(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> Array:
        return self._plain.derivative(z, u, self.values(p))

    def advance(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> Array:
        """The state one sample on. `u` acts at once, whatever the delay."""
        return self._plain.advance(z, u, self.values(p))

    def simulate(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> Array:
        """The state at each row of `u`, starting with `z`. Before the first row, the input equalled it."""
        u = np.asarray(u, dtype=np.float64)
        acting = u[np.maximum(np.arange(len(u)) - self.delay, 0)]
        return self._plain.simulate(z, acting[:, None] if u.ndim == 1 else acting, self.values(p))

    def linearize(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> tuple[Array, Array]:
        """A and B of `advance` about a point."""
        return self._plain.linearize(z, u, self.values(p))

    def state_space(self, p: Parameters = None, noise: float = 0.002, disturbance: float = 0.0005) -> StateSpace:
        """The plant with its delay, behind the interface that a learned model's `state_space` has.

        Only its filter uses `noise`, of each reading, and `disturbance`, of each state in a sample. Both are
        deviations, as shares of the ranges.
        """
        values = self.values(p).copy()
        if values.shape != (len(self.parameters),) or not np.isfinite(values).all():
            raise InputError(f"p must be {len(self.parameters)} finite numbers, not {p!r:.60}.")
        if not (0 <= noise < math.inf and 0 <= disturbance < math.inf):
            raise InputError(f"noise and disturbance must be 0 or more, not {noise} and {disturbance}.")
        measured = [list(self.states).index(name) for name in self.measured]
        table = np.tile([noise**2, disturbance**2, 0.0, 0.0], (len(measured), 1))
        return SampledPlant(self.dynamics, measured, self.delay, values, table)

    @cached_property
    def dynamics(self) -> Dynamics:
        """What the estimators run: compiled, if numba is installed and can compile the derivative."""
        if isinstance(self._derivative, jit.Compiled) or self._compiled is None:
            return self._plain
        return Dynamics(self, self._derivative, self._compiled.address, self.substeps)

    @property
    def compiled(self) -> bool:
        return self._compiled is not None

    @cached_property
    def _compiled(self) -> jit.Compiled | None:
        if isinstance(self._derivative, jit.Compiled):
            return self._derivative
        return jit.compile_derivative(self._derivative, *self.trial_points())

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array, Array]:
        """Rows of states, inputs and parameters, uniform in their ranges."""
        limits = (bounds(part) for part in (self.states, self.inputs, self.parameters))
        z, u, p = (rng.uniform(low, high, (count, len(low))) for low, high in limits)
        return z, u, p

    def trial_points(self) -> tuple[Array, Array, Array]:
        """Fixed points to try the equations at. The parameters often lie at their limits, as estimates do."""
        rng = np.random.default_rng(0)
        z, u, p = self.draw(rng, 64)
        low, high = bounds(self.parameters)
        p[32:] = np.where(rng.random(p[32:].shape) < 0.5, low, high)
        z[0], u[0] = (np.clip(0, *bounds(part)) for part in (self.states, self.inputs))
        return z, u, p

    def _dynamics(self, substeps: int) -> Dynamics:
        if isinstance(self._derivative, jit.Compiled):
            return Dynamics(self, None, self._derivative.address, substeps)
        return Dynamics(self, self._derivative, 0, substeps)

    def _check_derivative(self) -> None:
        dynamics = self._dynamics(1)
        with on_trial():
            for point in zip(*self.trial_points(), strict=True):
                dynamics.derivative(*point)

    def _enough_substeps(self) -> int:
        """Double them until that no longer changes a step."""
        points, widths = self.trial_points(), np.ptp(bounds(self.states), axis=0)
        coarse, fault = None, "are too fast"
        for substeps in (2**power for power in range(MOST_SUBSTEPS.bit_length() + 1)):
            try:
                with np.errstate(all="ignore"):
                    fine = self._dynamics(substeps).advance_many(*points)
            except RigError as error:
                coarse, fault = None, fault if isinstance(error, Diverged) else f"fail within a sample ({error})"
                continue
            if coarse is not None:
                change = np.max(np.abs(fine - coarse) / widths, axis=1)
                # The odd point straddles a kink, such as dry friction, where no number of steps is exact.
                if np.quantile(change, 0.9) < 1e-4 and change.max() < 0.02:
                    return substeps // 2
            coarse = fine
        raise InputError(
            f'the equations of "{self.name}" {fault} for {MOST_SUBSTEPS} steps in dt={self.dt:g} s. '
            "Narrow the ranges, or replace the fastest state by its steady value."
        )


@contextmanager
def on_trial() -> Iterator[None]:
    """Before any run, a derivative that fails is a wrong input."""
    try:
        with np.errstate(all="ignore"):
            yield
    except RigError as error:
        raise InputError(str(error)) from error


def bounds(ranges: Ranges) -> Array:
    """The lows and the highs, as two rows."""
    return np.array(list(ranges.values()), dtype=np.float64).reshape(-1, 2).T


def _middle(low: float, high: float) -> float:
    return math.sqrt(low * high) if low > 0 else (low + high) / 2


def _ranges(kind: str, ranges: Ranges) -> dict[str, tuple[float, float]]:
    if not isinstance(ranges, Mapping):
        raise InputError(f'{kind} must give each name its range, as in {{"name": (low, high)}}.')
    checked = {}
    for name, limits in ranges.items():
        try:
            low, high = map(float, limits)
        except (TypeError, ValueError):
            low = high = math.nan
        if not (isinstance(name, str) and name and -math.inf < low < high < math.inf):
            raise InputError(f"{kind}: {name!r} needs a finite range (low, high) with low < high, not {limits!r}.")
        checked[name] = (low, high)
    return checked


def _among(kind: str, names: Iterable[str], known: Ranges) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
    for name in listed:
        if name not in known:
            raise InputError(f'{kind}: the plant has {", ".join(known) or "none"}, but no "{name}".')
    return listed


def _count(name: str, value: int, least: int, most: int) -> int:
    if not (isinstance(value, int | np.integer) and least <= value <= most):
        raise InputError(f"a plant's {name} must be a whole number from {least} to {most}, not {value!r}.")
    return operator.index(value)
