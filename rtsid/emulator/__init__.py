"""A simulated plant behind a serial port, with the faults of a real link. Each name is imported on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
