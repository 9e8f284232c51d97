"""jax-sysid with one recipe for every set: a linear model of eight states, and then a small network beside it."""

import contextlib
import io

import jax
import jax.numpy as jnp
import numpy as np
from jax_sysid.models import LinearModel, Model

STATES, UNITS, EPOCHS = 8, 16, 500

jax.config.update("jax_enable_x64", True)


def next_state(x, u, params):
    A, B, _, _, inner, offsets, outer, _ = params
    return A @ x + B @ u + outer @ jnp.tanh(inner @ jnp.concatenate([x, u]) + offsets)


def output(x, u, params):
    _, _, C, D, inner, offsets, _, outer = params
    return C @ x + D @ u + outer @ jnp.tanh(inner @ jnp.concatenate([x, u]) + offsets)


class Fitted:
    """A trained model, with the `simulate` of an rtsid model."""

    def __init__(self, model, runs):
        self.model = model
        inputs, outputs = (np.vstack(part) for part in zip(*runs, strict=True))
        self.u_mean, self.u_scale, self.y_mean, self.y_scale = (
            inputs.mean(0),
            inputs.std(0),
            outputs.mean(0),
            outputs.std(0),
        )
        model.loss(rho_x0=1e-4, rho_th=1e-4)
        model.optimization(adam_epochs=EPOCHS, lbfgs_epochs=EPOCHS, iprint=-1)
        u, y = (list(part) for part in zip(*(self.scaled(*run) for run in runs), strict=True))
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            model.fit(*((y, u) if len(runs) > 1 else (y[0], u[0])))

    def scaled(self, u, y):
        return (u - self.u_mean) / self.u_scale, (y - self.y_mean) / self.y_scale

    def simulate(self, u, y_past):
        u, y_past = self.scaled(u, y_past)
        start = self.model.learn_x0(u[: len(y_past)], y_past, RTS_epochs=5, verbosity=False)
        return self.y_mean + self.y_scale * np.array(self.model.predict(start, u)[0]).reshape(len(u), -1)


def fit(runs):
    """The linear model and the curved one."""
    nu, ny = (part.shape[1] for part in runs[0])
    linear, random = Fitted(LinearModel(STATES, ny, nu, feedthrough=True), runs), np.random.default_rng(0)
    network = [0.3 * random.standard_normal(shape) for shape in ((UNITS, STATES + nu), UNITS)]
    curved = Model(STATES, ny, nu, state_fcn=next_state, output_fcn=output)
    curved.init([*linear.model.ssdata(), *network, np.zeros((STATES, UNITS)), np.zeros((ny, UNITS))])
    return linear, Fitted(curved, runs)
