"""A rig's equations of motion, with names and usual ranges."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtsid._physics import Diverged, Dynamics, Formula, SampledPlant
from rtsid._statespace import StateSpace
from rtsid.arrays import Floats
from rtsid.errors import InputError, RigError
from rtsid.plants import jit
from rtsid.rig import Rig

Ranges = Mapping[str, tuple[float, float]]
Parameters = Mapping[str, float] | ArrayLike | None

LONGEST_DELAY = 1000  # samples
MOST_SUBSTEPS = 1024
_MOST_STIFF = 64  # substeps of the exponential Rosenbrock-Euler method, which is for stiff equations
_RUNGE_KUTTA_STAGES = 4
_EXPONENTIAL_COST = 4  # what its matrix arithmetic multiplies the cost of its evaluations by
_SAME_DT = 1e-3  # a rig's period within this share of the plant's is taken to be the same
_TRIAL_POINTS = 64
_EVEN_ODDS = 0.5

# The substeps are enough if doubling them moves the state by less than these shares of its ranges. The odd point
# straddles a kink, such as dry friction, where no number of steps is exact.
_USUAL_POINTS = 0.9  # the share of the trial points that must keep to the usual change
_USUAL_CHANGE = 1e-4
_LARGEST_CHANGE = 0.02  # at any point


class Plant:
    """A grey-box model: a rig's differential equations, with parameters to estimate.

    `derivative(z, u, p)` gets the states, inputs and parameters as arrays, in the order named, and returns dz/dt.

    Each name comes with its usual range, and estimates of a parameter stay inside it. `output(z, u, p)` returns the
    `outputs`, for sensors that read no state as it is. It gets the `commanded` inputs as they were before the sample,
    since a loop sets them after reading. `measured` names what the rig reports (by default the outputs, or else all
    states), `angles` what it may report wrapped, and an input acts `delay` samples late. `nominal` holds typical
    parameter values. Those that are `constant` never change, and those that are `drifting` do even within one log.
    A sample takes `substeps` Runge-Kutta steps: by default, as many as needed, or exponential ones if that is cheaper.

    >>> import rtsid
    >>> ranges = {"states": {"level": (0, 30)}, "inputs": {"pump": (0, 10)}, "parameters": {"outlet": (0.1, 2)}}
    >>> tank = rtsid.Plant(lambda z, u, p: [u[0] - p[0] * z[0]], dt=0.1, **ranges)
    >>> tank.simulate([0], [5] * 200, {"outlet": 0.5})[-1].round(2)
    array([10.])
    """

    def __init__(
        self,
        derivative: Callable[[Floats, Floats, Floats], Any] | jit.Compiled,
        dt: float,
        states: Ranges,
        inputs: Ranges | None = None,
        parameters: Ranges | None = None,
        *,
        output: Callable[[Floats, Floats, Floats], Any] | None = None,
        outputs: Ranges | None = None,
        commanded: Iterable[str] = (),
        measured: Iterable[str] | None = None,
        delay: int = 0,
        angles: Iterable[str] = (),
        nominal: Mapping[str, float] | None = None,
        constant: Iterable[str] = (),
        drifting: Iterable[str] = (),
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
        self._output, self.outputs = output, _ranges("outputs", outputs or {})
        if not (callable(output) if self.outputs else output is None):
            raise InputError("output and outputs go together: a function of (z, u, p), and the names that it returns.")
        names = [*self.states, *self.inputs, *self.parameters, *self.outputs]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f'"{twice}" is named twice among the states, inputs, parameters and outputs.')
        readable = self.states | self.outputs
        self.measured = _among("measured", (self.outputs or self.states) if measured is None else measured, readable)
        if not (self.measured and self.states):
            raise InputError("a plant needs at least one state, and something that is measured.")
        self.sensors = {name: readable[name] for name in self.measured}
        self.angles, self.commanded = _among("angles", angles, readable), _among("commanded", commanded, self.inputs)
        self.constant = _among("constant", constant, self.parameters)
        self.drifting = _among("drifting", drifting, self.parameters)
        if both := [name for name in self.constant if name in self.drifting]:
            raise InputError(f'"{both[0]}" cannot be both constant and drifting.')
        self.delay = _count("delay", delay, 0, LONGEST_DELAY)
        self.nominal = {name: _middle(low, high) for name, (low, high) in self.parameters.items()}
        for known in _among("nominal", nominal := nominal or {}, self.parameters):
            if not (isinstance(nominal[known], int | float | np.number) and math.isfinite(nominal[known])):
                raise InputError(f'nominal: "{known}" must be a finite number, not {nominal[known]!r}.')
            self.nominal[known] = float(nominal[known])
        self._stated: dict[str, Any] = {"nominal": nominal, "substeps": substeps}
        self._formulas = self._make_formulas(derivative if isinstance(derivative, jit.Compiled) else None, None)
        self._check_formulas()
        stated = None if substeps is None else _count("substeps", substeps, 1, MOST_SUBSTEPS)
        self.substeps, self.stiff = (stated, False) if stated else self._cheapest_steps()
        self._plain = Dynamics(self, *self._formulas, self.substeps, self.stiff)

    def __repr__(self) -> str:
        return f"<Plant {self.name}: {', '.join(self.inputs)} -> {', '.join(self.measured)}, dt={self.dt:g}>"

    def replace(self, **changes: Any) -> Plant:
        """The same equations with some of the constructor's arguments changed, such as `dt` or `measured`."""
        arguments = self._arguments()
        if changes.get("dt", self.dt) != self.dt:
            arguments["substeps"] = None
        changed = Plant(self._derivative, **arguments | changes)
        if "_compiled" in vars(self) and not changes.keys() & {"states", "inputs", "parameters", "output", "outputs"}:
            changed._compiled = self._compiled
        return changed

    def on_rig(self, rig: Rig) -> Plant:
        """The plant at that rig's rate, and with the inputs that it drives as the `commanded` ones."""
        changes: dict[str, Any] = {} if math.isclose(self.dt, rig.dt, rel_tol=_SAME_DT) else {"dt": rig.dt}
        if self.outputs:
            observed = {signal.name.casefold() for signal in rig.inputs if rig.driven and not signal.limited}
            changes["commanded"] = [name for name in self.inputs if rig.driven and name.casefold() not in observed]
        return self.replace(**changes) if changes else self

    def _arguments(self) -> dict[str, Any]:
        kept = ("dt", "states", "inputs", "parameters", "outputs", "commanded", "measured", "delay", "angles")
        arguments = {name: getattr(self, name) for name in (*kept, "constant", "drifting", "name")}
        return arguments | self._stated | {"output": self._output}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Plant, **self._arguments()), (self._derivative,)

    def __deepcopy__(self, memo: object) -> Plant:
        return self  # nothing changes a plant

    @cached_property
    def fully_measured(self) -> Plant:
        """The same equations on a rig that reports its states, and nothing else."""
        return self if self.measured == tuple(self.states) else self.replace(measured=self.states)

    def values(self, p: Parameters = None) -> Floats:
        """Parameters in the plant's order. Those that a mapping leaves out are nominal."""
        if p is None or isinstance(p, Mapping):
            _among("parameters", p or (), self.parameters)
            p = list({**self.nominal, **(p or {})}.values())
        return np.asarray(p, dtype=np.float64)

    def derivative(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> Floats:
        return self._plain.derivative(z, u, self.values(p))

    def advance(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> Floats:
        """The state one sample on. `u` acts at once, whatever the delay."""
        return self._plain.advance(z, u, self.values(p))

    def simulate(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> Floats:
        """The state at each row of `u`, starting with `z`. Before the first row, the input equalled it."""
        u = np.asarray(u, dtype=np.float64)
        acting = u[np.maximum(np.arange(len(u)) - self.delay, 0)]
        return self._plain.simulate(z, acting[:, None] if u.ndim == 1 else acting, self.values(p))

    def measure(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> Floats:
        """What the sensors show in a state, without noise; or in each row of what `simulate` gave for these inputs."""
        z, u, values = np.asarray(z, dtype=np.float64), np.asarray(u, dtype=np.float64), self.values(p)
        if z.ndim < 2:
            return self._plain.measure(z, u, values)
        u = u[:, None] if u.ndim == 1 else u
        if u.shape[1:] == (len(self.inputs),):
            lags = self.delay + np.isin(list(self.inputs), self.commanded)
            u = np.take_along_axis(u, np.maximum(np.arange(len(u))[:, None] - lags, 0), axis=0)
        return self._plain.read_many(z, u, np.tile(values, (len(z), 1)))

    def linearize(self, z: ArrayLike, u: ArrayLike, p: Parameters = None) -> tuple[Floats, Floats]:
        """The Jacobians A and B of `advance` about a point."""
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
        table = np.tile([noise**2, disturbance**2, 0.0, 0.0], (len(self.measured), 1))
        return SampledPlant(self.dynamics, self.delay, [name in self.commanded for name in self.inputs], values, table)

    @cached_property
    def dynamics(self) -> Dynamics:
        """What the estimators run: compiled, if numba is installed and can compile the equations."""
        return Dynamics(self, *self._make_formulas(*self._compiled), self.substeps, self.stiff)

    @property
    def compiled(self) -> bool:
        derivative, output = self._compiled
        return bool(derivative and (output or not self._output))

    @cached_property
    def _compiled(self) -> tuple[jit.Compiled | None, jit.Compiled | None]:
        points, derivative = self.trial_points(), self._derivative
        output = jit.compile_formula(self._output, len(self.outputs), *points) if self._output else None
        if isinstance(derivative, jit.Compiled):
            return derivative, output
        return jit.compile_formula(derivative, len(self.states), *points), output

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats, Floats]:
        """Rows of states, inputs and parameters, uniform in their ranges."""
        limits = (bounds(part) for part in (self.states, self.inputs, self.parameters))
        z, u, p = (rng.uniform(low, high, (count, len(low))) for low, high in limits)
        return z, u, p

    def trial_points(self) -> tuple[Floats, Floats, Floats]:
        """Fixed points to try the equations at. The parameters often lie at their limits, as estimates do."""
        rng = np.random.default_rng(0)
        z, u, p = self.draw(rng, _TRIAL_POINTS)
        low, high = bounds(self.parameters)
        at_limits = p[_TRIAL_POINTS // 2 :]
        at_limits[:] = np.where(rng.random(at_limits.shape) < _EVEN_ODDS, low, high)
        z[0], u[0] = (np.clip(0, *bounds(part)) for part in (self.states, self.inputs))
        return z, u, p

    def _make_formulas(self, rates: jit.Compiled | None, reads: jit.Compiled | None) -> tuple[Formula, Formula | None]:
        function = self._derivative if callable(self._derivative) else None
        derivative = Formula(self, "states", function, rates.address if rates else 0)
        needed = any(name in self.outputs for name in self.measured)
        return derivative, Formula(self, "outputs", self._output, reads.address if reads else 0) if needed else None

    def _check_formulas(self) -> None:
        with on_trial():
            for formula in filter(None, self._formulas):
                for point in zip(*self.trial_points(), strict=True):
                    formula(*point)

    def _cheapest_steps(self) -> tuple[int, bool]:
        """The substeps, and whether they are exponential: the cheapest way that step doubling finds exact enough."""
        points, widths = self.trial_points(), np.ptp(bounds(self.states), axis=0)
        n, slopes, fault = len(self.states), len(self.states) + len(self.parameters), "are too fast"
        evaluations = {False: _RUNGE_KUTTA_STAGES + slopes, True: _EXPONENTIAL_COST * (1 + n) * (1 + slopes)}
        counts = [2**power for power in range(MOST_SUBSTEPS.bit_length())]
        ways = [(count, stiff) for count in counts for stiff in (False, True) if count <= _MOST_STIFF or not stiff]

        @cache
        def step(substeps: int, stiff: bool) -> Floats:
            return Dynamics(self, *self._formulas, substeps, stiff).advance_many(*points)

        for substeps, stiff in sorted(ways, key=lambda way: way[0] * evaluations[way[1]]):
            try:
                with np.errstate(all="ignore"):
                    change = np.max(np.abs(step(2 * substeps, stiff) - step(substeps, stiff)) / widths, axis=1)
            except RigError as error:
                fault = fault if isinstance(error, Diverged) else f"fail within a sample ({error})"
                continue
            if np.quantile(change, _USUAL_POINTS) < _USUAL_CHANGE and change.max() < _LARGEST_CHANGE:
                return substeps, stiff
        raise InputError(
            f'the equations of "{self.name}" {fault} for {MOST_SUBSTEPS} steps in dt={self.dt:g} s. '
            "Narrow the ranges, or replace the fastest state by its steady value."
        )


@contextmanager
def on_trial() -> Iterator[None]:
    """Turns a failure of the equations into an InputError: before any run, it is the user's to mend."""
    try:
        with np.errstate(all="ignore"):
            yield
    except RigError as error:
        raise InputError(str(error)) from error


def bounds(ranges: Ranges) -> Floats:
    """The lows and the highs, as two rows."""
    return np.array(list(ranges.values()), dtype=np.float64).reshape(-1, 2).T


def _middle(low: float, high: float) -> float:
    """The geometric mean of a positive range, which often spans decades; or else the plain one."""
    return math.sqrt(low * high) if low > 0 else (low + high) / 2


def _ranges(kind: str, ranges: Ranges) -> dict[str, tuple[float, float]]:
    """The ranges as floats, or an InputError that names the one at fault."""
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
    """These names, each of which must be `known`."""
    listed = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
    for name in listed:
        if name not in known:
            raise InputError(f'{kind}: the plant has {", ".join(known) or "none"}, but no "{name}".')
    return listed


def _count(name: str, value: int, least: int, most: int) -> int:
    if not (isinstance(value, int | np.integer) and least <= value <= most):
        raise InputError(f"a plant's {name} must be a whole number from {least} to {most}, not {value!r}.")
    return operator.index(value)
