"""Samples in, commands out. `base.py` has what the loop asks of a link, and `connect.py` chooses one for a port."""
