"""The Identifier: learns a rig's dynamics from one sample a tick, with nothing to tune."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from rtsid._identify import OnlineIdentifier
from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.identify.samples import Samples
from rtsid.identify.search import Effort, OnlineMember
from rtsid.identify.snapshot import Subject, snapshot
from rtsid.model.arguments import as_names, as_samples, check_dt
from rtsid.model.experience import Experience
from rtsid.model.member import Scaling, readings_of_gain
from rtsid.model.model import Model
from rtsid.model.narx import MOST_LAGS, NarxModel, NarxShape

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_MOST_STATES = 64
_MOST_SECONDS = 86_400
_FEW_SIGNALS = 6  # outputs and inputs. A tree's work on the tick grows with them, so a larger rig gets fewer trees
_TREES, _TREES_IF_MANY_SIGNALS = 8, 2


class Identifier(OnlineIdentifier):
    """Feed it with `observe(y, u)`, tell it of each `gap()`, and ask for a `model()` at any time.

    `angles` names the outputs that wrap at ±π. `lags` is the number of rows of outputs and inputs that make the
    state: None finds it and the delay from the data, and 1 says that y is the whole state.

    >>> import numpy as np, rtsid
    >>> pwm = np.random.default_rng(0).uniform(50, 200, 20).repeat(25)
    >>> speed = rtsid.plants.Motor().simulate([0], pwm, {"gain": 4, "deadband": 0})
    >>> identifier = rtsid.Identifier(["speed"], ["pwm"], dt=0.02)
    >>> identifier.observe_many(speed, pwm)
    >>> round(identifier.model().gains["speed", "pwm"].value, 1)
    4.0
    """

    def __init__(
        self,
        outputs: Iterable[str],
        inputs: Iterable[str],
        dt: float,
        angles: Iterable[str] = (),
        lags: int | None = None,
    ) -> None:
        self.outputs, self.inputs = as_names(outputs, "outputs"), as_names(inputs, "inputs")
        self.dt, self.angles, self.lags = check_dt(dt), as_names(angles, "angles"), lags
        self._check()
        ny, nu = len(self.outputs), len(self.inputs)
        self._scaling = Scaling.identity(ny, nu, tuple(i for i in range(ny) if self.outputs[i] in self.angles))
        order, taps = max(min(16 // ny, 4), 2), int(np.clip(32 // max(nu, 1), 2, 24))
        shapes = (
            NarxShape(lags or order, lags or taps, (0,) * nu),
            NarxShape(min(lags or 2, 2), min(lags or 2, 2 if nu == 1 else 1), (0,) * nu),
        )
        self._blanks = (
            NarxModel.blank(shapes[0], self._scaling, "RLS"),
            NarxModel.blank(shapes[1], self._scaling, "IMTI"),
        )
        trees = _TREES if ny + nu <= _FEW_SIGNALS else _TREES_IF_MANY_SIGNALS
        super().__init__(*self._blanks, trees=trees, tree_bytes=min(ny, 4) * (8 << 20))

    @classmethod
    def resume(cls, model: Model) -> Identifier:
        """One that goes on from where the identifier of this model stopped, after a gap."""
        if model.experience is None:
            raise InputError("this model holds no samples to go on from. Fit it again from its log or recording.")
        identifier = cls(model.outputs, model.inputs, model.dt, model.angles, model.experience.lags)
        identifier.recall(model.experience)
        return identifier

    def _check(self) -> None:
        names, lags = self.outputs + self.inputs, self.lags
        if not self.outputs:
            raise InputError("an Identifier needs at least one output.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f'"{twice[0]}" is named twice among the outputs and inputs.')
        if strays := [name for name in self.angles if name not in self.outputs]:
            raise InputError(f'the angle "{strays[0]}" is not one of the outputs.')
        most = min(MOST_LAGS, _MOST_STATES // max(len(self.outputs), len(self.inputs)))
        if lags is not None and not (isinstance(lags, int | np.integer) and 1 <= lags <= most):
            raise InputError(f"lags must be None or from 1 to {most}, not {lags!r}.")
        self.lags = lags and int(lags)

    def observe_many(self, Y: Any, U: Any = None) -> None:
        """`observe` each row, at compiled speed. One data frame may hold outputs and inputs. A bad row stops all."""
        self._observe_rows(*as_samples(Y, U, self.outputs, self.inputs))

    def model(
        self,
        refine: bool = True,
        *,
        seconds: float | None = None,
        horizon: int | None = None,
        progress: Callable[[float], None] = lambda share: None,
    ) -> Model:
        """A snapshot, which changes nothing. It takes up to 3 or 4 s, or with `refine=False` milliseconds.

        `seconds` allows that much work of one desktop core instead, and spreads it over all cores. Work is counted and
        not timed, so the model is the same on a slower machine. `progress` is told the share that is done. `horizon` is
        the length in samples of the free runs that the model is fitted and chosen for: by default, long ones.
        """
        if seconds is not None and not (isinstance(seconds, int | float | np.number) and 0 < seconds <= _MOST_SECONDS):
            raise InputError(f"the effort must be above 0 and at most {_MOST_SECONDS:,} seconds, not {seconds!r}.")
        if horizon is not None and not (isinstance(horizon, int | np.integer) and horizon >= 1):
            raise InputError(f"horizon must be a positive whole number of samples, not {horizon!r}.")
        effort = Effort(refine, seconds and float(seconds), horizon and int(horizon), progress)
        table = self._store.table()
        stored = Samples.from_table(table, len(self.outputs), self._scaling.angles)
        outdated = int(np.searchsorted(table[:, -2], self._changed_at))
        # A kink in a rig can pass on the tick for a step of its gain. So a fit counts such steps for itself.
        changes = 0 if refine and not self._changed_at else self.changes
        subject = Subject(self.outputs, self.inputs, self.dt, self.samples, changes)
        with one_thread(), np.errstate(all="ignore"):
            model, changed_at = snapshot(subject, stored, outdated, self._running(), self.lags, effort)
        return model.with_experience(
            self._experience(table, None if changed_at is None else (model.changes, changed_at))
        )

    def before(self, samples: int) -> Identifier:
        """A new identifier that has learned from those of the first so many samples that are still stored."""
        earlier, table = Identifier(self.outputs, self.inputs, self.dt, self.angles, self.lags), self._store.table()
        # A fault passes for a change, and the true one before it must not be forgotten.
        later = self._changed_at >= samples
        changes, at = (self.changes - 1, self._changed_before) if later else (self.changes, self._changed_at)
        if len(table := table[table[:, -2] < samples]):
            earlier.recall(Experience.of(table, max(changes, 0), at, self.dt, self.lags), changes_known=at < samples)
        return earlier

    @property
    def gain_steps(self) -> dict[str, float]:
        """If the last of the `changes` seems a step of an input's gain: that input, and the new gain over the old."""
        return {name: 1 + step for name, step in zip(self.inputs, self._steps, strict=False) if step}

    def tree(self) -> NarxModel:
        """The IMTI member as it stands, whether or not it would be chosen."""
        return self._running()[1].member

    def _experience(self, table: Floats, found: tuple[int, int] | None = None) -> Experience | None:
        """`found` is the count of changes and the first sample after the last, if a fit knows better."""
        changes = found or (self.changes, self._changed_at)
        return Experience.of(table, *changes, self.dt, self.lags) if len(table) else None

    def recall(self, experience: Experience, changes_known: bool = True) -> None:
        """Learn the stored samples again. Where stretches are missing between them, a change could be imagined."""
        ny, pending = len(self.outputs), changes_known and experience.changes > 0
        self._heeds_changes = not changes_known
        for number, rows in experience.stretches():
            self._skip_to(number)
            if pending and experience.changed_at <= number + len(rows):
                before, rows = np.split(rows, [max(experience.changed_at - number, 0)])
                self.observe_many(before[:, :ny], before[:, ny:])
                self._note_change(experience.changes)
                pending = False
            self.observe_many(rows[:, :ny], rows[:, ny:])
        self._heeds_changes = True
        self.gap()

    def _running(self) -> list[OnlineMember]:
        ny = len(self.outputs)
        learned: list[dict[str, Any]] = [{"weights": self._rls._solution().ravel()}, {"forest": self._forest.freeze()}]
        return [
            OnlineMember(
                replace(blank, noise=readings_of_gain(np.array(kernel.gain[:ny])), **parts),
                np.sqrt(kernel.run_error[:ny]),
            )
            for blank, kernel, parts in zip(self._blanks, (self._linear, self._trees), learned, strict=True)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outputs, self.inputs, self.dt, self.angles, self.lags), self.__getstate__()

    def __repr__(self) -> str:
        signals = f"{', '.join(self.outputs)} from {', '.join(self.inputs) or 'no input'}"
        return f"<Identifier of {signals}: dt {self.dt:g} s, {self.samples} samples, {self.changes} changes>"


def one_thread() -> AbstractContextManager[Any]:
    """BLAS threads would round differently on each machine, and fight the loop for its core."""
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
