"""Pole-carts in closed loop whose pole is swapped, on three simulators, and the Kalman filter to compare with."""

from typing import NamedTuple

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter
from scipy.linalg import solve_discrete_are

from rtsid.plants import PoleCart

PLANT = PoleCart()


class Run(NamedTuple):
    y: np.ndarray
    u: np.ndarray
    truth: np.ndarray  # the parameters that led to each y


def textbook_step(states, force, mass, length):
    """Lagrange's equations as a linear system, solved by Cramer's rule. Takes columns of states."""

    def rates(z):
        coupling, inertia = mass * length * np.cos(z[2]), 4 / 3 * mass * length**2
        push, torque = force + mass * length * z[3] ** 2 * np.sin(z[2]), mass * 9.8 * length * np.sin(z[2])
        determinant = (1 + mass) * inertia - coupling**2
        return np.array(
            [
                z[1],
                (inertia * push - coupling * torque) / determinant,
                z[3],
                ((1 + mass) * torque - coupling * push) / determinant,
            ]
        )

    k1 = rates(states)
    k2 = rates(states + 0.01 * k1)
    k3 = rates(states + 0.01 * k2)
    k4 = rates(states + 0.02 * k3)
    return states + 0.02 * (k1 + 2 * (k2 + k3) + k4) / 6


def own_simulator(mass, length):
    return lambda state, force: PLANT.advance(state, [force], [mass, length])


def gymnasium_simulator(mass, length):
    """Euler's method, where our model has Runge and Kutta's."""
    from gymnasium.envs.classic_control import CartPoleEnv

    world = CartPoleEnv()
    world.masspole, world.length, world.total_mass, world.polemass_length = mass, length, 1 + mass, mass * length
    world.x_threshold = world.theta_threshold_radians = np.inf

    def step(state, force):
        world.state, world.force_mag = state, force
        world.step(1)
        return np.array(world.state)

    return step


def mujoco_simulator(mass, length):
    """With damping on the cart, which our model lacks."""
    import mujoco

    inertia = mass * length**2 / 3
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco><option timestep="0.005" gravity="0 0 -9.8" integrator="RK4"/><worldbody>
          <body><joint name="rail" type="slide" axis="1 0 0" damping="0.1"/>
            <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
            <body><joint type="hinge" axis="0 1 0"/>
              <inertial pos="0 0 {length}" mass="{mass}" diaginertia="{inertia} {inertia} {inertia / 1000}"/>
          </body></body>
        </worldbody><actuator><motor joint="rail"/></actuator></mujoco>""")
    world = mujoco.MjData(model)

    def step(state, force):
        world.qpos, world.qvel, world.ctrl = state[::2], state[1::2], [force]
        mujoco.mj_step(model, world, 4)
        return np.column_stack([world.qpos, world.qvel]).ravel()

    return step


def random_poles(count, seed):
    return np.random.default_rng(seed).uniform(0.02, 1.5, (count, 2))


def balance(poles, hold, seed=0, noise=0.001, dither=1.0, simulator=own_simulator):
    """Each pole stays `hold` samples, under a regulator that knows it."""
    rng, state, rows = np.random.default_rng([seed, 1]), np.zeros(4), []
    for pole in poles:
        A, B = PLANT.linearize(np.zeros(4), [0], pole)
        cost = solve_discrete_are(A, B, np.diag([1.0, 1, 10, 1]), [[1.0]])
        gains, step = (B.T @ cost @ A)[0] / (1 + B.T @ cost @ B).item(), simulator(*pole)
        for _ in range(hold):
            seen = state + noise * rng.standard_normal(4)
            force = min(20, max(-20, dither * rng.uniform(-1, 1) - gains @ seen))
            rows.append([*seen, force, *pole])
            state = step(state, force)
    table = np.array(rows)
    return Run(table[:, :4].copy(), table[:, 4:5].copy(), np.vstack([table[:1, 5:], table[:-1, 5:]]))


def error_percent(estimates, truth):
    """A geometric mean, with a floor under the exact hits."""
    return 100 * (np.exp(np.log(np.abs(np.log(estimates / truth)) + 0.003).mean()) - 0.003)


def settling_steps(estimates, truth, hold):
    """The median number of samples after a swap until both estimates stay within 10%."""
    astray = np.append(np.abs(np.log(estimates / truth)).max(axis=1)[1:] > np.log(1.1), False).reshape(-1, hold)
    return np.median([np.flatnonzero(row)[-1] + 2 if row.any() else 1 for row in astray])


class KalmanPeer(ExtendedKalmanFilter):
    """filterpy's filter over the state and the parameters, which wander by `drift` a sample."""

    def __init__(self, noise=0.001, drift=0.03):
        super().__init__(dim_x=6, dim_z=4)
        self.x, self.P = np.array([0, 0, 0, 0, 0.76, 0.76]), np.diag([1, 1, 1, 1, 0.18, 0.18])
        self.Q, self.R = np.diag([0, 0, 0, 0, drift**2, drift**2]), noise**2 * np.eye(4)
        self.force, self.sensors, self.nudges = None, np.eye(4, 6), 1e-6 * np.eye(6, 7, 1)

    def predict_x(self, u=0):
        columns = self.x[:, None] + self.nudges
        stepped = textbook_step(columns[:4], u, columns[4], columns[5])
        self.x[:4], self.F[:4] = stepped[:, 0], 1e6 * (stepped[:, 1:] - stepped[:, :1])

    def observe(self, y, u):
        if self.force is not None:
            self.predict(self.force)
        self.update(y, lambda x: self.sensors, lambda x: x[:4])
        self.x[4:], self.force = self.x[4:].clip(0.02, 1.5), u[0]
        return self.x[4:].copy()

    def observe_many(self, Y, U):
        return np.array([self.observe(y, u) for y, u in zip(Y, U, strict=True)])


def with_outliers(run, seed=1):
    """2% of the readings get ten times the noise."""
    rng = np.random.default_rng(seed)
    return run._replace(y=run.y + 0.01 * rng.standard_normal(run.y.shape) * (rng.random(run.y.shape) < 0.02))
