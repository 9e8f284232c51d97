"""g/l of a real pendulum, from a free swing in which only the angle is measured.

    python examples/physics/pendulum.py swing.csv

The file has the columns run, time and theta (radians, 0 upright) at 50 Hz. Such a recording is published in
dynamicslab/MultiArm-Pendulum, whose authors' own fit gives g/l = 64.2 / s^2.
"""

import math
import sys

import numpy as np

import rtsid


def swing(z, u, p):  # noqa: ANN001, ANN201
    theta, omega = z
    g_over_l, friction = p
    return omega, g_over_l * math.sin(theta) - friction * omega


plant = rtsid.Plant(
    swing,
    dt=0.02,
    states={"theta": (0, 2 * math.pi), "omega": (-20, 20)},
    parameters={"g_over_l": (5, 200), "friction": (0.001, 5)},
    measured=["theta"],
)

if __name__ == "__main__":
    table = np.genfromtxt(sys.argv[1], delimiter=",", names=True)
    discerner = rtsid.Discerner(plant)
    for run in np.unique(table["run"]):
        discerner.gap()
        for theta in table["theta"][table["run"] == run]:
            discerner.observe([theta])
    for name, estimate in discerner.estimates().items():
        print(f"{name} = {estimate['value']:.4g} +- {estimate['deviation']:.2g}")
