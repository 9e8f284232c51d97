"""Feedforward gains in WPILib's terms: input = kS sign(v) + kV v + kA a + gravity.

They are fitted to runs of the model under held inputs, by least squares on the equation's integral. Taking differences
instead would let the model's quicker lags pass for inertia.
"""

from __future__ import annotations

import math
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.model.linearize import state_at
from rtsid.model.response import slowest_time_s
from rtsid.tuning.plant import SisoPlant

_INPUTS = 16  # levels across the input's range,
_STARTS = 7  # each from this many places, if the output is a position
_LAGS_A_RUN = 50  # of the model's slowest
_SHORTEST_RUN, _LONGEST_RUN = 20, 10_000  # samples
_MOVING = 0.05  # of the highest speed. Slower than this, friction is not yet all there.
_RADIANS = {"deg": math.pi / 180, "°": math.pi / 180, "degrees": math.pi / 180, "rot": math.tau, "rotations": math.tau}
_LEAST_SWEEP = 0.5  # radians, to tell gravity's cosine from a constant


class Mechanism(StrEnum):
    motor = "motor"
    lift = "lift"
    arm = "arm"


class Feedforward(NamedTuple):
    ks: float
    kv: float
    ka: float
    kg: float | None
    level_at: float | None
    """The output at which an arm is horizontal."""
    notes: list[str]

    def describe(self, input: str, output: str) -> list[str]:
        gravity = "" if self.kg is None else " + kG" if self.level_at is None else " + kG cos(angle)"
        gains = {"kS": self.ks, "kV": self.kv, "kA": self.ka, "kG": self.kg}
        values = ", ".join(f"{name} {gain:.4g}" for name, gain in gains.items() if gain is not None)
        level = (
            []
            if self.level_at is None
            else [f'  The angle counts from horizontal, where "{output}" is {self.level_at:.3g}.']
        )
        title = f"Feedforward, to add to the PID's output: {input} = kS sign(v) + kV v + kA a{gravity}"
        return [title, f"  {values}", *level, *self.notes]


def feedforward_of(plant: SisoPlant, mechanism: Mechanism) -> Feedforward:
    """In the units of the model's signals. Raises InputError if its log cannot have shown gravity."""
    model = plant.model
    output, name = model.outputs[plant.row], model.inputs[plant.column]
    of_position = mechanism is Mechanism.arm or model.gains[output, name].integrators > 0
    radians = _RADIANS.get(model.units.get(output, "").casefold(), 1.0)
    if (
        mechanism is Mechanism.arm
        and not _LEAST_SWEEP < (sweep := radians * np.ptp(model.ranges[output])) < 2 * math.tau
    ):
        raise InputError(
            f'as an arm\'s angle, "{output}" sweeps {sweep:.3g} radians. Log at least {_LEAST_SWEEP} of one, and if it '
            'is in degrees or turns, name the unit, as in --signal "angle [deg]=angle".'
        )
    u, position, speed = _simulate_held_inputs(plant, of_position)
    valid = abs(speed) > _MOVING * np.nanmax(abs(speed), initial=0)
    valid = valid[:, 1:] & valid[:, :-1] & (speed[:, 1:] * speed[:, :-1] > 0)
    mean, angle = (speed[:, 1:] + speed[:, :-1]) / 2, radians * (position[:, 1:] + position[:, :-1]) / 2
    both_ways = (mean[valid] > 0).any() and (mean[valid] < 0).any()
    if not valid.any() or (mechanism is not Mechanism.motor and not both_ways):
        raise InputError(f'to tell gravity from friction, "{output}" must move both ways in the log.')
    gravity = {"motor": [], "lift": [np.ones_like(mean)], "arm": [np.cos(angle), np.sin(angle)]}[mechanism]
    terms = np.array(
        [np.sign(mean), mean, np.diff(speed) / model.dt, *gravity, np.broadcast_to(u[:, None], mean.shape)]
    )
    sums = np.where(valid, terms, 0).cumsum(axis=2)[:, valid]
    ks, kv, ka, *kg = np.linalg.lstsq(sums[:-1].T, sums[-1])[0].tolist()
    if ks * plant.sign < 0:  # friction never helps
        ks, kv, ka, *kg = np.append(0, np.linalg.lstsq(sums[1:-1].T, sums[-1])[0]).tolist()
    notes = (
        []
        if model.member.nonlinearities
        else ["The model shows no friction, so kS is about 0. A slow ramp of the input would show it."]
    )
    if not model.trust.ok:
        notes.append(f"These are only as good as the model. {model.trust.reasons[0]}")
    if mechanism is Mechanism.arm:
        return Feedforward(ks, kv, ka, math.hypot(*kg), math.atan2(kg[1], kg[0]) / radians, notes)
    return Feedforward(ks, kv, ka, kg[0] if kg else None, None, notes)


def _simulate_held_inputs(plant: SisoPlant, of_position: bool) -> tuple[Floats, Floats, Floats]:
    """Runs from a standstill: each one's input, and its outputs and speeds, (runs, samples).

    Those are NaN from where the run leaves the range that the model saw.
    """
    model = plant.model
    (low, high), name = model.ranges[model.outputs[plant.row]], model.inputs[plant.column]
    levels = np.linspace(low, high, _STARTS + 2)[1:-1] if of_position else np.clip([0.0], low, high)
    states = np.repeat([state_at(model.member, *plant.rest_at(level)) for level in levels], _INPUTS, axis=0)
    u = np.tile(np.linspace(*model.ranges[name], _INPUTS), len(levels))
    slowest = slowest_time_s(model.modes) / model.dt
    delay = model.delays[name] + 1
    samples = int(np.clip(_LAGS_A_RUN * slowest, _SHORTEST_RUN, _LONGEST_RUN))
    inputs = np.tile(plant.point[1], (len(u), delay + samples, 1))
    inputs[:, :, plant.column] = u[:, None]
    y = model.state_space.simulate(states, inputs)[:, delay:, plant.row]
    y[np.logical_or.accumulate((y < low) | (y > high), axis=1)] = np.nan
    return u, y, np.gradient(y, model.dt, axis=1) if of_position else y
