"""What a controller with a model and set-points of its own can tell the guard."""

from __future__ import annotations


class CrossCheck:
    """A second opinion on a reading that the guard suspects. These defaults clear nothing."""

    def explains(self, output: int, ticks: int, still: bool) -> bool:
        """Whether the controller's model has predicted this output for so many ticks, so that it needs no test.

        If the guard finds the reading `still`, the model must also have predicted a move.
        """
        return False

    def intends(self, output: int) -> bool:
        """Whether this output is on its way to its set-point, and so is no runaway however quickly it gathers pace."""
        return False
