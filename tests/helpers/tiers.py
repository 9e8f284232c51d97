"""Splits one test's cases between the quick tests and the slow ones."""

import pytest


def slow_but_first(cases):
    """For `parametrize` with one argument."""
    first, *others = cases
    return [first, *(pytest.param(case, marks=pytest.mark.slow) for case in others)]
