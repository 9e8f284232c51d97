"""A controller that runs on the board alone: the planner reduced to a fixed law, as C."""
