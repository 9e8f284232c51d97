"""Samples from lines of text, in a file or from a live port."""
