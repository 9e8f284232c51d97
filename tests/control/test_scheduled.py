import numpy as np
import pytest
from helpers.own_plants import lag
from scipy.linalg import solve_discrete_are

import rtsid
from rtsid import InputError, Rig, Sample
from rtsid.adapters.simulated import SimulatedRig
from rtsid.control.scheduled import ScheduledLQR
from rtsid.plants import Heater, Motor, Pendulum, PoleCart
from rtsid.runtime.clock import SimulatedClock

pytestmark = pytest.mark.usefixtures("plain_python")
POLES = [(0.5, 0.5), (0.1, 0.05), (1.5, 1.5), (0.3, 0.1), (1.0, 1.2)]


class Swapped(SimulatedRig):
    def read(self):
        self.parameters = dict(zip(("mass", "length"), POLES[self.samples // 150 % len(POLES)], strict=True))
        return super().read()


class Fixed(ScheduledLQR):
    def adopt(self, model):
        pass


def hold(plant, controller, samples, start, parameters=None):
    controller.start(
        Rig(plant.measured, [f"{name}={low}:{high}" for name, (low, high) in plant.inputs.items()], 1 / plant.dt), print
    )
    z, commands = np.array(start, float), [[0]] * plant.delay
    for _ in range(samples):
        commands.append(controller.step(Sample(0, z[[list(plant.states).index(name) for name in plant.measured]], {})))
        z = plant.advance(z, commands.pop(0), parameters)
    return z


@pytest.mark.parametrize("pole", POLES)
def test_the_gains_are_those_of_scipys_riccati_solution(pole):
    plant = PoleCart()
    controller = ScheduledLQR(plant, costs={"x": 3, "force": 10})
    assert controller.schedule(dict(zip(plant.parameters, pole, strict=True)))
    A, B = plant.linearize(np.zeros(4), [0], pole)
    R = np.array([[10 / 5**2]])
    X = solve_discrete_are(A, B, np.diag([3, 1, (4 / np.pi) ** 2, 1]), R)
    assert controller.gains == pytest.approx(np.linalg.solve(R + B.T @ X @ B, B.T @ X @ A), rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_the_pole_up_through_swaps_that_topple_a_fixed_regulator(seed):
    def run(kind):
        plant = PoleCart()
        rig = Swapped(plant, noise=0.001, seed=seed, rig=Rig(["x", "v", "theta=-0.3:0.3", "omega"], ["force=-20:20"]))
        controller = kind(plant, dither=1, seed=seed)
        return rtsid.run(rig, controller, arm=True, seconds=15, plant=plant, clock=SimulatedClock(), lags=1)

    assert run(ScheduledLQR).fault is None
    assert "theta" in run(Fixed).fault


@pytest.mark.parametrize(
    ("plant", "goal", "start", "samples"),
    [
        (Motor(), {"speed": 300}, [0], 100),
        (Motor(delay=5), {"speed": 800}, [0], 100),
        (Heater(), {"temperature": 50}, [21, 21], 1000),
        (Pendulum(), {"theta": np.pi}, [3.05, 0], 400),
        (Pendulum(delay=3), {"theta": np.pi}, [3.1, 0], 400),
        (PoleCart(measured=["x", "theta"]), {"x": 0.3}, [0.2, 0, 0, 0], 1000),
    ],
    ids=repr,
)
def test_it_reaches_a_goal_despite_delay_and_states_that_are_not_measured(plant, goal, start, samples):
    [(name, value)] = goal.items()
    final = hold(plant, ScheduledLQR(plant, goal), samples, start)
    assert final[list(plant.states).index(name)] == pytest.approx(value, rel=0.002)


def test_parameters_that_nothing_can_hold_leave_the_gains_as_they_were():
    plant = lag(lambda z, u, p: [z[0] + p[0] * u[0]], parameters={"gain": (0, 5)})
    controller = ScheduledLQR(plant)
    gains = controller.gains
    assert not controller.schedule({"gain": 0}) and controller.gains == gains


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ScheduledLQR(Motor(), {"angle": 1}), 'no "angle"'),
        (lambda: ScheduledLQR(Motor(), costs={"pwm": 0}), "will not do"),
        (lambda: ScheduledLQR(PoleCart(), {"theta": 0.3}), "no regulator can hold"),
        (lambda: ScheduledLQR(lag(lambda z, u, p: -z, inputs={})), "no input"),
        (lambda: ScheduledLQR(PoleCart()).start(Rig(["x", "theta", "v", "omega"], ["force=-5:5"]), print), "order"),
        (lambda: ScheduledLQR(Motor()).start(Rig(["speed"], ["pwm=0:255"], 20), print), "dt=0.02"),
    ],
)
def test_a_wrong_call_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
