"""Nonlinear model-predictive control: the log that it learns from, its design, and its work on the tick."""
