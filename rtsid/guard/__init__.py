"""Fault detection: stops a run whose readings no longer answer its commands. docs/guard.md has the method."""
