"""The kernel of the fit: its gradients, and free runs under a controller's law."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.headers import Workshop

from rtsid._identify import AFRESH, Feedback, Forecasts
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.samples import Samples
from rtsid.model.evidence import band_ends

KINDS = {
    "narx": lambda shop: shop.member(hidden=2, input_knots=2, sensor_knots=2),
    "latent": lambda shop: shop.latent(delay=1, hinges=(True, False), input_knots=2, sensor_knots=2),
}


class Loop:
    """A member with every smooth part, running free from row 10 under a random law."""

    def __init__(self, kind, pilot):
        self.shop = shop = Workshop()
        self.member = KINDS[kind](shop)
        self.laws = shop.random.normal(0, 0.1, (2, 3, 3))
        self.laws[:, :, :2] *= shop.scale[2:, None, None] / shop.scale[:2]
        by_output = pilot * shop.random.normal(0, 0.2, (2, 2, 2)) * shop.scale[:2, None] / shop.scale[:2]
        by_input = pilot * shop.random.normal(0, 0.2, (3, 2, 2)) * shop.scale[:2, None] / shop.scale[2:]
        self.feedback = Feedback(self.laws, np.full(2, -np.inf), np.full(2, np.inf), by_output, by_input)
        self.window, self.measured = [0, 10, 10, 10, 22, AFRESH], np.ones(shop.y.shape, np.uint8)

    def run(self, weights, u=None, feedback=None, traced=None):
        """The predictions, or with `traced` their gradients."""
        signals, windows = (self.shop.y, self.measured, self.shop.u if u is None else u), np.array([self.window])
        forecasts, predicted = (
            Forecasts(self.member.state_space, *signals, windows, np.arange(12), feedback),
            np.empty((12, 2)),
        )
        if traced is not None:
            forecasts.differentiate(traced, np.ones((12, 2)), jacobian := np.empty((24, len(traced))))
        forecasts.run(weights, self.member.noise, predicted)
        return predicted if traced is None else jacobian

    def check_gradients(self, traced, feedback=None):
        weights = self.member.weights
        for at, column in zip(traced, self.run(weights, feedback=feedback, traced=traced).T, strict=True):
            nudge = 1e-7 * (np.arange(len(weights)) == at)
            change = self.run(weights + nudge, feedback=feedback) - self.run(weights - nudge, feedback=feedback)
            assert (change / 2e-7 / self.shop.scale[:2]).ravel() == pytest.approx(column, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_under_the_law_equals_plain_runs_on_inputs_shifted_row_by_row(kind):
    loop = Loop(kind, pilot=0)
    shifts = np.zeros((len(loop.shop.y), 4))
    for row in range(10, 22):
        predicted = loop.run(loop.member.weights, loop.shop.u + shifts[:, 2:])
        shifts[row, :2] = predicted[row - 10] - loop.shop.y[row]
        shifts[row, 2:] = [np.sum(law * shifts[row : row - 3 : -1, [0, 1, 2 + i]]) for i, law in enumerate(loop.laws)]
    assert loop.run(loop.member.weights, feedback=loop.feedback) == pytest.approx(predicted, rel=1e-9)
    assert loop.run(loop.member.weights) != pytest.approx(predicted, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("closed", [False, True])
def test_the_gradients_equal_finite_differences(kind, closed):
    loop = Loop(kind, pilot=1)
    member, traced = loop.member, np.ones(len(loop.member.weights))
    parts = member.split(traced, member.shape, member.scaling)
    parts.linear[0, 2] = parts.hidden[1, 0] = 0  # some are held
    if kind == "narx":
        parts.sensor_curves[:] = 0  # they also set the state that a run starts from
    else:
        loop.measured[:] = 0  # and so would a correction
        parts.sensor_curves[:] = 0
        parts.hidden[:, 1 + member.order :] = parts.linear[member.order :, 1 + member.order :] = 0  # no feedthrough
    loop.check_gradients(np.flatnonzero(traced), loop.feedback if closed else None)


def test_so_do_those_through_a_filter_by_the_weights_that_leave_its_gains_alone():
    loop = Loop("narx", pilot=0)
    member = loop.member = replace(loop.shop.member(), noise=np.tile([0.02, 0.01, 0.1, 0.9], (2, 1)))
    loop.window, loop.measured[::3, 0] = [0, 5, 10, 18, 22, AFRESH], 0
    traced = np.zeros(len(member.weights))
    member.split(traced, member.shape, member.scaling).linear[:, member.columns.taps] = 1
    loop.check_gradients(np.flatnonzero(traced))


@pytest.mark.parametrize("kind", KINDS)
def test_with_its_gains_replayed_a_filter_predicts_the_same_and_every_gradient_is_exact(kind):
    shop = Workshop()
    member = shop.member(hidden=2) if kind == "narx" else shop.latent(hinges=(True, False))
    member = replace(member, noise=np.tile([0.02, 0.01, 0.1, 0.9], (2, 1)))
    measured = np.arange(shop.y.size).reshape(shop.y.shape) % 5 > 0
    samples = Samples(shop.y, measured, shop.u, np.zeros(1, np.intp), ())
    windows = CrossValidation(samples, 4, np.array([[0, 5, 10, 18, 22, AFRESH]]), band_ends(4), None)
    gains, weights = np.empty((windows.filtered, member.state_space.order, 2)), member.weights
    errors = windows.errors_by_gains(member, weights, gains, replays=False)
    assert windows.errors_by_gains(member, weights, gains, replays=True) == pytest.approx(errors, abs=1e-9)

    traced = np.arange(member.order * member.parts.linear.shape[1] if kind == "latent" else len(weights))
    windows.gradients(member, weights, gains, traced, np.ones((12, 2)), jacobian := np.empty((24, len(traced))))
    for at in traced:
        nudged = windows.errors_by_gains(member, weights + 1e-7 * (np.arange(len(weights)) == at), gains, True)
        assert (errors - nudged).ravel() / 1e-7 == pytest.approx(jacobian[:, at], rel=1e-3, abs=1e-4)
