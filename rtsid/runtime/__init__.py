"""The loop, its clock, its safety limits, its timing and its recorder."""
