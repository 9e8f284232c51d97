"""Potts and Sammut's flight task on JSBSim's Pilatus PC-7: take off, fly a circuit and land, in turbulence."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import jsbsim
import numpy as np
from tasks import Array

SAMPLE_S = 0.25
STEPS_A_SAMPLE = 25
LONGEST_FLIGHT = 1600  # samples
STATES = {  # in JSBSim's feet, seconds and radians
    "height": "position/h-agl-ft",
    "roll": "attitude/roll-rad",
    "pitch": "attitude/pitch-rad",
    "yaw_rate": "velocities/r-rad_sec",
    "roll_rate": "velocities/p-rad_sec",
    "pitch_rate": "velocities/q-rad_sec",
    "climb": "velocities/h-dot-fps",
    "speed": "velocities/vtrue-fps",
    "grounded": "gear/wow",
}
CONTROLS = ["fcs/aileron-cmd-norm", "fcs/elevator-cmd-norm", "fcs/throttle-cmd-norm", "fcs/flap-cmd-norm"]
FLAPS_UP, FLAPS_TAKE_OFF, FLAPS_LANDING = 0.0, 0.5, 1.0

State = dict[str, float]


class Order(NamedTuple):
    speed: float
    climb: float
    flaps: float
    roll: float = 0.0


def fly(seed: int) -> Array:
    """One flight, as rows of nine states and four controls. It ends early if control is lost."""
    rng = np.random.default_rng(seed)
    aircraft, state, rows, trim = _aircraft(seed), {}, [], 0.0
    state.update(_sense(aircraft))
    for order in _flight_plan(state, rng):
        lacking = (order.climb - state["climb"]) / max(state["speed"], 120)
        trim = 0 if state["grounded"] else min(max(trim + 0.05 * lacking, -0.25), 0.25)
        pitch = 0.06 + trim + 0.6 * lacking + order.climb / max(state["speed"], 120)
        authority = min(1, 130 / max(state["speed"], 1))
        wanted = (
            0.9 * authority * (order.roll - state["roll"]),
            authority**2 * (1.8 * (state["pitch"] - pitch) + 0.35 * state["pitch_rate"]),
            min(max(0.55 + 0.02 * (order.speed - state["speed"] + order.climb), 0.1), 0.9),
        )
        controls = [*np.clip(rng.normal(wanted, (0.08, 0.05, 0.08)), (-1, -1, 0), 1), order.flaps]
        rows.append([*state.values(), *controls])
        for name, value in zip(CONTROLS, controls, strict=True):
            aircraft[name] = value
        for _ in range(STEPS_A_SAMPLE):
            aircraft.run()
        state.update(_sense(aircraft))
        if _lost(state) or len(rows) == LONGEST_FLIGHT:
            break
    return np.array(rows)


def _flight_plan(state: State, rng: np.random.Generator) -> Iterator[Order]:
    """What the pilot aims for at each sample. `state` is kept up to date by the caller."""
    while state["speed"] < 135:
        yield Order(speed=250, climb=0, flaps=FLAPS_TAKE_OFF)
    while state["height"] < 250:
        yield Order(speed=185, climb=12, flaps=FLAPS_TAKE_OFF)
    side = rng.choice([-1, 1])
    for _ in range(4):
        height, speed, bank = rng.uniform((400, 170, 0.35), (1100, 250, 0.85))
        quarter_turn_s = math.pi / 2 * speed / (32.2 * math.tan(bank))
        for roll in [0.0] * int(rng.integers(30, 80)) + [side * bank] * int(quarter_turn_s / SAMPLE_S):
            yield Order(speed, min(max((height - state["height"]) / 12, -18), 14), FLAPS_UP, roll)
    while not state["grounded"]:
        flaps = FLAPS_LANDING if state["height"] < 400 else FLAPS_TAKE_OFF
        yield Order(speed=135, climb=-min(16, 2 + state["height"] / 10), flaps=flaps)
    yield from [Order(speed=0, climb=-3, flaps=FLAPS_LANDING)] * 30


def _lost(state: State) -> bool:
    tumbling = max(abs(state[name]) for name in ("yaw_rate", "roll_rate", "pitch_rate")) > 1.5
    return tumbling or state["height"] < 0 or abs(state["roll"]) > (0.25 if state["grounded"] else 1.4)


def _sense(aircraft: jsbsim.FGFDMExec) -> State:
    return {name: aircraft[place] for name, place in STATES.items()}


def _aircraft(seed: int) -> jsbsim.FGFDMExec:
    """Standing on the runway with its engine running."""
    jsbsim.FGJSBBase().debug_lvl = 0
    aircraft = jsbsim.FGFDMExec(None)
    aircraft.disable_input()  # or an aircraft's file could open sockets and write logs
    aircraft.disable_output()
    aircraft.load_model("pc7")
    aircraft.set_dt(SAMPLE_S / STEPS_A_SAMPLE)
    aircraft["ic/h-agl-ft"] = 4.5
    aircraft.run_ic()
    aircraft["propulsion/set-running"] = -1
    for _ in range(400):
        aircraft.run()
    turbulence = {
        "randomseed": seed + 1,
        "turb-type": 3,
        "turbulence/milspec/severity": 4,
        "turbulence/milspec/windspeed_at_20ft_AGL-fps": 45,
    }
    for name, value in turbulence.items():
        aircraft[f"atmosphere/{name}"] = value
    return aircraft
