"""Keeps stray output away from a rig."""

import os

_STANDARD_ERROR = 2


def reserve_standard_descriptors() -> None:
    """After `2>&-`, the next file opened is standard error. If that is a rig's port, any warning is a command."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STANDARD_ERROR:
        os.set_inheritable(descriptor, True)  # or a child process starts with the same hole
    os.close(descriptor)
