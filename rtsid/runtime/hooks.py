"""Calls a controller, whether it is a function, a user's class or one of ours."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

from rtsid._loop import Hook
from rtsid.control.hook import Controller
from rtsid.errors import InputError
from rtsid.runtime.stopping import Signals
from rtsid.usercode import describe


def instantiate(controller: Any) -> Any:
    if isinstance(controller, type):
        try:
            controller = controller()
        except Exception as error:
            raise InputError(f"the controller cannot be created: {describe(error)}") from error
    if not callable(getattr(controller, "step", controller)):
        raise InputError(f"a controller is a function or has a method step, which {controller!r:.60} is not.")
    return controller


class Hooks:
    """A hook that the controller lacks is None. Whatever one raises comes out as a RigError."""

    def __init__(self, controller: Any, signals: Signals) -> None:
        self._signals = signals
        self.controller = controller = None if controller is None else instantiate(controller)
        self.step = None if controller is None else Hook(signals, getattr(controller, "step", controller))
        self.adopt = self._own("adopt")
        # A user's plain class may well have a `start` that means something else.
        ours = isinstance(controller, Controller)
        self.start, self.request, self.accept = (self._own(n) if ours else None for n in ("start", "request", "accept"))
        self.prepare, self.plan = (self._own(name) if ours else None for name in ("prepare", "plan"))
        self.cross_check = controller if ours else None
        """What the guard asks before it blames a sensor."""
        self.prior = controller.prior if ours else None

    @property
    def setpoints(self) -> Any:
        """The controller's own mapping from names to numbers, which may be assigned to. Empty if it has none."""
        found = getattr(self.controller, "setpoints", None)
        return found if isinstance(found, Mapping) and hasattr(found, "__setitem__") else {}

    def present_setpoints(self) -> dict[str, float]:
        present = getattr(self.setpoints, "latest", self.setpoints).items()
        return {name: float(value) for name, value in present if isinstance(name, str) and isinstance(value, Real)}

    def _own(self, name: str) -> Hook | None:
        method = getattr(self.controller, name, None)
        inherited = getattr(method, "__func__", None) is getattr(Controller, name)
        return None if method is None or inherited else Hook(self._signals, method)
