"""The physics of a real motor with an unbalanced disk, discerned from one recording and tried on another.

    python examples/physics/disk.py train.csv test.csv

The files have the columns time, u (volts) and theta (radians) at 40 Hz. Such recordings, by Beintema and Schoukens,
are published in MaartenSchoukens/gym-unbalanced-disk.
"""

import math
import sys

import numpy as np

import rtsid


def disk(z, u, p):  # noqa: ANN001, ANN201
    theta, omega = z
    gain, gravity, viscous, dry, tilt = p
    return omega, gain * u[0] - gravity * math.sin(theta + tilt) - viscous * omega - dry * math.tanh(omega / 0.1)


plant = rtsid.Plant(
    disk,
    dt=0.025,
    states={"theta": (-3, 3), "omega": (-30, 30)},
    inputs={"u": (-3, 3)},
    parameters={"gain": (5, 60), "gravity": (20, 300), "viscous": (0.1, 5), "dry": (0.1, 20), "tilt": (-0.1, 0.1)},
    measured=["theta"],
    delay=1,
)
WARM_UP, HORIZON = 50, 400


def free_run_error(parameters: dict[str, float], u: np.ndarray, theta: np.ndarray) -> float:
    """Root mean square, over stretches of 10 s in which the model gets no measurement."""
    errors = []
    for start in range(WARM_UP, len(theta) - HORIZON + 1, HORIZON):
        state = [theta[start - 2], (theta[start - 1] - theta[start - 3]) / (2 * plant.dt)]
        simulated = plant.simulate(state, u[start - 2 : start + HORIZON], parameters)
        errors.append(simulated[2:, 0] - theta[start : start + HORIZON])
    return float(np.sqrt(np.mean(np.square(errors))))


if __name__ == "__main__":
    train, test = (np.genfromtxt(path, delimiter=",", names=True) for path in sys.argv[1:3])
    discerner = rtsid.Discerner(plant)
    discerner.observe_many(train["theta"], train["u"])
    for name, estimate in discerner.estimates().items():
        print(f"{name} = {estimate['value']:.4g} +- {estimate['deviation']:.2g}")
    print(f"free-run error = {free_run_error(discerner.parameters, test['u'], test['theta']):.4f} rad")
