"""Signals computed from what a rig reports: `speed=rate(unwrap(counts, 65536)) * 2*pi/2048`."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.logs.names import find, require, split_unit

LONGEST_FORMULA = 400

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = {"abs": np.abs, "sign": np.sign, "sqrt": np.sqrt, "log": np.log, "sin": np.sin, "cos": np.cos}


class _Block(NamedTuple):
    columns: list[Floats]
    gaps: NDArray[np.bool_]


_Term = Callable[[_Block], Any]


class Formula(NamedTuple):
    """One `--signal`, parsed. `sources` are the columns that it reads."""

    name: str
    unit: str
    expression: ast.expr
    sources: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Formula:
        """From `name=expression` or `name [unit]=expression`."""
        name, _, expression = (part.strip() for part in text.partition("="))
        if len(text) > LONGEST_FORMULA:
            raise InputError(f'--signal "{text[:30]}..." is longer than {LONGEST_FORMULA} characters, the limit.')
        try:
            tree = ast.parse(expression, mode="eval").body
        except (SyntaxError, ValueError, MemoryError):
            tree = None
        if tree is None or not name:
            raise InputError(
                f'--signal "{text}" should be name=formula, such as "volts=pwm*12/255" or '
                "\"speed=rate(unwrap(counts, 65536))\". Put a name with spaces in quotes: 'Fan speed'."
            )
        sources: list[str] = []

        def note(source: str) -> _Term:
            sources.append(source)
            return lambda block: None

        _compile(tree, note, 1.0)
        if not sources:
            raise InputError(f'--signal "{text}" uses no column.')
        return cls(*split_unit(name), tree, tuple(dict.fromkeys(sources)))


def sources(wanted: Sequence[str], signals: Sequence[str]) -> list[str]:
    """The columns that must be reported for `wanted` and all the `signals` to be had."""
    defined: list[str] = []
    needed: list[str] = []
    for formula in map(Formula.parse, signals):
        needed += [source for source in formula.sources if find(source, defined) is None]
        defined.append(formula.name)
    return list(dict.fromkeys([name for name in wanted if find(name, defined) is None] + needed))


def feeding(wanted: Sequence[str], signals: Sequence[str]) -> list[str]:
    """The columns that `wanted` alone are made of."""
    names = list(wanted)
    for formula in map(Formula.parse, reversed(signals)):
        others = [name for name in names if find(name, [formula.name]) is None]
        names = [*others, *formula.sources] if len(others) < len(names) else names
    return names


class Derived:
    """Adds `signals` to the columns `names`. A signal may use earlier ones, and replaces a column of its own name.

    It remembers the last sample, so any split of a stream into blocks gives the same values.
    """

    def __init__(self, signals: Sequence[str], names: Sequence[str], dt: float, source: str = "the rig") -> None:
        self.names = list(names)
        self.units: dict[str, str] = {}
        """Of the derived signals alone."""
        self._terms: list[tuple[int, _Term]] = []

        def column(name: str) -> _Term:
            index = require(name, self.names, source, "Check --signal.")
            return lambda block: block.columns[index]

        for formula in map(Formula.parse, signals):
            term = _compile(formula.expression, column, dt)
            replaced = find(formula.name, self.names)
            index = len(self.names) if replaced is None else replaced
            self.names[index : index + 1] = [formula.name]
            self.units[formula.name] = formula.unit
            self._terms.append((index, term))

    def extend(self, columns: Sequence[Floats], gaps: NDArray[np.bool_]) -> list[Floats]:
        """A column for each of `names`. `gaps` marks the rows before which samples were lost."""
        block = _Block(list(columns), gaps)
        with np.errstate(all="ignore"):
            for index, term in self._terms:
                block.columns[index : index + 1] = [term(block)]
        return block.columns

    def step(self, values: Sequence[float], gap: bool = False) -> Sequence[float]:
        """The same for one sample. A rate is NaN on the first sample and after a gap."""
        if not self._terms:
            return values
        return [column.item() for column in self.extend(list(np.array(values, float)[:, None]), np.array([gap]))]


class _Rate:
    """The change since the sample before, per second."""

    def __init__(self, term: _Term, dt: float) -> None:
        self._term, self._dt, self._last = term, dt, math.nan

    def __call__(self, block: _Block) -> Floats:
        values = _as_column(self._term(block), block)
        rates = (values - np.concatenate(([self._last], values[:-1]))) / self._dt
        rates[block.gaps] = math.nan
        self._last = values[-1]
        return rates


class _Unwrap:
    """A counter that wraps after `period` counts, made continuous: each step is taken the short way round."""

    def __init__(self, term: _Term, period: float) -> None:
        self._term, self._period, self._last, self._turns = term, period, math.nan, 0.0

    def __call__(self, block: _Block) -> Floats:
        values = _as_column(self._term(block), block).copy()
        known = np.isfinite(values)
        counts = values[known]
        if len(counts):
            before = np.concatenate(([counts[0] if math.isnan(self._last) else self._last], counts[:-1]))
            turns = self._turns + np.rint((before - counts) / self._period).cumsum()
            values[known] = counts + turns * self._period
            self._last, self._turns = counts[-1], turns[-1]
        return values


def _as_column(values: Any, block: _Block) -> Floats:
    return values if np.ndim(values) else np.full(len(block.gaps), values)


def _compile(node: ast.expr, column: Callable[[str], _Term], dt: float) -> _Term:
    """A function of a block for the expression. Only the listed operations exist, and nothing goes to `eval`."""

    def apply(function: Callable[..., Any], *operands: ast.expr) -> _Term:
        terms = [_compile(operand, column, dt) for operand in operands]
        return lambda block: function(*[term(block) for term in terms])

    match node:
        case ast.Name("pi"):
            return lambda block: math.pi
        case ast.Name(name) | ast.Constant(str(name)):
            return column(name)
        case ast.Attribute():
            return column(ast.unparse(node))
        case ast.Constant(int(number) | float(number)) if abs(number) < 1e300:
            return lambda block: float(number)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return apply(_OPERATORS[type(op)], left, right)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return apply(_OPERATORS[type(op)], operand)
        case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
            return apply(_FUNCTIONS[name], operand)
        case ast.Call(ast.Name("rate"), [operand], []):
            return _Rate(_compile(operand, column, dt), dt)
        case ast.Call(ast.Name("unwrap"), [operand, period], []):
            return _Unwrap(_compile(operand, column, dt), _period(period))
    raise InputError(
        f'--signal cannot use "{ast.unparse(node)}". It knows columns, numbers, pi, + - * / **, rate(x), '
        f"unwrap(x, period), {', '.join(f'{name}(x)' for name in _FUNCTIONS)}."
    )


def _period(node: ast.expr) -> float:
    """The value of `unwrap`'s second argument, which must be a positive constant."""

    def refuse(name: str = "") -> _Term:
        raise InputError(f'the period of unwrap must be a positive number such as 65536, not "{ast.unparse(node)}".')

    with np.errstate(all="ignore"):
        period = float(np.ravel(_compile(node, refuse, 1.0)(_Block([], np.zeros(1, bool))))[0])
    if not 0 < period < math.inf:
        refuse()
    return period
