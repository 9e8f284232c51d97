"""What a controller with a model and set-points of its own can tell the guard. Others tell it nothing."""

from __future__ import annotations


class Witness:
    def explains(self, output: int, ticks: int, still: bool) -> bool:
        """Whether its model has foreseen this output for so many ticks, so that the sensor needs no test.

        Of one that seems `still`, it must also have foreseen a move.
        """
        return False

    def intends(self, output: int) -> bool:
        """Whether this output is on its way to its set-point, however quickly that gathers pace."""
        return False
