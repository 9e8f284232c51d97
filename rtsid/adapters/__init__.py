"""Samples in, commands out."""
