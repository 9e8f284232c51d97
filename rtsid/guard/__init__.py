"""Stops a run whose readings no longer answer its commands."""
