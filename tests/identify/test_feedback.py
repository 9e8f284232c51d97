import closed_loops
import numpy as np
import pytest
import short_rigs
from headers import Workshop

from rtsid._identify import Feedback


def noticed(recording):
    return any("controller" in note for note in short_rigs.identify(recording.train).model().notes)


@pytest.mark.parametrize("rig", ["lag", "lag under PI"])
@pytest.mark.parametrize("excitation", ["two levels", "two set-points"])
def test_a_load_is_not_read_back_from_the_inputs(rig, excitation):
    """With two levels of excitation, a curved member could decode the output from the input alone."""
    model, error, _ = closed_loops.judge(closed_loops.record(rig, excitation, "quick"))
    assert error < 0.15
    assert model.gains["y0", "u0"].value == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("rig", [short_rigs.regulated, short_rigs.servo, short_rigs.balancing])
def test_a_controller_is_noticed(rig):
    assert noticed(short_rigs.record(rig, 400))


@pytest.mark.parametrize("rig", [short_rigs.furnace, short_rigs.flexible_arm, short_rigs.tanks, short_rigs.coupled])
def test_none_is_seen_in_open_loop(rig):
    assert not noticed(short_rigs.record(rig, 400))


class Loop:
    """A member with every smooth part, running free from row 10 under a random law."""

    def __init__(self, pilot):
        self.shop = shop = Workshop()
        self.member = shop.member(hidden=2, input_knots=2, sensor_knots=2)
        self.laws = shop.random.normal(0, 0.1, (2, 3, 3))
        self.laws[:, :, :2] *= shop.scale[2:, None, None] / shop.scale[:2]
        by_output = pilot * shop.random.normal(0, 0.2, (2, 2, 2)) * shop.scale[:2, None] / shop.scale[:2]
        by_input = pilot * shop.random.normal(0, 0.2, (3, 2, 2)) * shop.scale[:2, None] / shop.scale[2:]
        self.feedback = Feedback(self.laws, np.full(2, -np.inf), np.full(2, np.inf), by_output, by_input)

    def run(self, weights, u=None, **options):
        predicted, window = np.empty((12, 2)), np.array([[0, 10, 10, 10, 22]])
        u = self.shop.u if u is None else u
        self.member.dynamics.run(weights, self.member.noise, self.shop.y, u, window, predicted, **options)
        return predicted


def test_a_run_under_the_law_equals_plain_runs_on_inputs_shifted_row_by_row():
    loop = Loop(pilot=0)
    shifts = np.zeros((len(loop.shop.y), 4))
    for row in range(10, 22):
        predicted = loop.run(loop.member.weights, loop.shop.u + shifts[:, 2:])
        shifts[row, :2] = predicted[row - 10] - loop.shop.y[row]
        shifts[row, 2:] = [np.sum(law * shifts[row : row - 3 : -1, [0, 1, 2 + i]]) for i, law in enumerate(loop.laws)]
    assert loop.run(loop.member.weights, feedback=loop.feedback) == pytest.approx(predicted, rel=1e-9)
    assert loop.run(loop.member.weights) != pytest.approx(predicted, rel=1e-3)


@pytest.mark.parametrize("closed", [False, True])
def test_the_gradients_equal_finite_differences(closed):
    loop = Loop(pilot=1)
    weights, feedback = loop.member.weights, loop.feedback if closed else None
    jacobian = np.empty((24, len(weights)))
    loop.run(weights, jacobian=jacobian, emphasis=np.ones((12, 2)), feedback=feedback)
    fixed = loop.member.parts.sensor_curves.size  # they also set the state that a run starts from
    first = len(weights) - loop.member.parts.hidden.size - fixed
    for at in np.delete(np.arange(len(weights)), np.s_[first : first + fixed]):
        above, below = (
            loop.run(weights + step * (np.arange(len(weights)) == at), feedback=feedback) for step in (1e-7, -1e-7)
        )
        assert ((above - below) / 2e-7 / loop.shop.scale[:2]).ravel() == pytest.approx(
            jacobian[:, at], rel=1e-3, abs=1e-4
        )
