"""From samples to a Model."""
