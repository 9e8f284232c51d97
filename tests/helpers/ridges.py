"""Potts and Sammut's 2D test function, and their measure of error."""

import numpy as np


def ridges(x):
    across, along = np.square(x).T
    return np.maximum(np.maximum(np.exp(-10 * across), np.exp(-50 * along)), 1.25 * np.exp(-5 * (across + along)))


def noisy_ridges(n, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, 2))
    return x, ridges(x) + rng.normal(0, noise, n)


def nrmse(learner, function=ridges, scale=1):
    probe = np.random.default_rng(99).uniform(-scale, scale, (3000, learner.n_inputs))
    truth = function(probe)
    return np.sqrt(np.mean((learner.predict_many(probe)[:, 0] - truth) ** 2)) / truth.std()
