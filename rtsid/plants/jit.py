"""Compiling a user's equations with numba, where it is installed and able."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from rtsid._physics import BUILT_IN_ADDRESSES
from rtsid.arrays import Floats

# How closely the compiled function must agree with the Python one:
_RELATIVE_ROUNDING = 1e-9
_ABSOLUTE_ROUNDING = 1e-12


@dataclass(frozen=True)
class Compiled:
    """Machine code with the signature of `Equations` in equations.pxi. `owner` keeps it in memory."""

    address: int
    owner: object = None


class BuiltIn(Compiled):
    """A built-in plant's equations. Its `owner` is its name, since the address differs in another process."""

    def __init__(self, name: str) -> None:
        super().__init__(BUILT_IN_ADDRESSES[name], name)

    def __reduce__(self) -> tuple[Any, ...]:
        return BuiltIn, (self.owner,)


def compile_formula(formula: Callable[..., Any], size: int, Z: Floats, U: Floats, P: Floats) -> Compiled | None:
    """Compiles a formula of `size` values. None unless it agrees with the Python function at each row of Z, U and P."""
    if not find_spec("numba"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            function = _compile(formula, size, Z.shape[1], U.shape[1], P.shape[1])
    except Exception:  # numba refuses in many ways, and the plain function always works
        return None
    out, pointer = np.empty(size), function.ctypes.argtypes[0]
    for point in zip(Z, U, P, strict=True):
        failed = function.ctypes(*(part.ctypes.data_as(pointer) for part in (*point, out)))
        if failed or not np.allclose(
            out, formula(*(part.copy() for part in point)), rtol=_RELATIVE_ROUNDING, atol=_ABSOLUTE_ROUNDING
        ):
            return None
    return Compiled(function.address, function)


def _compile(formula: Callable[..., Any], size: int, states: int, inputs: int, parameters: int) -> Any:
    """The formula as a C function, which returns 1 if it fails."""
    import numba

    plain = getattr(formula, "py_func", formula)
    _offer_helpers(plain, {plain})
    inner, carray = numba.njit(plain, boundscheck=True), numba.carray
    pointer = numba.types.CPointer(numba.float64)

    def equations(z: Any, u: Any, p: Any, out: Any) -> int:
        try:
            values = np.asarray(inner(carray(z, states), carray(u, inputs), carray(p, parameters))).ravel()
        except Exception:  # the kernel calls the Python function to learn why
            return 1
        if len(values) != size:
            return 1
        for i in range(size):
            out[i] = values[i]
        return 0

    return numba.cfunc(numba.intc(pointer, pointer, pointer, pointer))(equations)


def _offer_helpers(function: Callable[..., Any], seen: set[Callable[..., Any]]) -> None:
    """Let numba compile the functions of the same file that this one calls."""
    from numba.extending import register_jitable

    used = inspect.getclosurevars(function)
    for helper in (*used.globals.values(), *used.nonlocals.values()):
        if inspect.isfunction(helper) and helper.__module__ == function.__module__ and helper not in seen:
            seen.add(helper)
            register_jitable(boundscheck=True)(helper)
            _offer_helpers(helper, seen)
