"""When rows were sampled: clocks, their units and gaps, and an even grid for rows that lack one."""
