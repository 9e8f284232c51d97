"""Nonlinear model-predictive control (MPC). docs/planner.md has the method.

On the tick, `controller` runs a `design`, and `refit_scheduler` keeps a `training_log` and sends a `request`. Off the
tick, `refit` fits a model to that log, and `designer` makes the next design, which `switching` takes over.

A "step" is one sample of the model, which may be the mean of several of the loop's. A command's "span" is its range.
"""
