"""The signals of the operating system that would leave a rig on its last command."""

import signal


def _numbers(*names: str) -> frozenset[int]:
    return frozenset(getattr(signal, name) for name in names if hasattr(signal, name))


CRASHES = _numbers("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS")
"""The code that caused one cannot go on, so a handler written in Python would never get its turn."""

_HARMLESS = _numbers("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGINFO")
_UNCATCHABLE = _numbers("SIGKILL", "SIGSTOP")

ENDINGS = frozenset(signal.valid_signals()) - CRASHES - _HARMLESS - _UNCATCHABLE
"""Unless it is handled, each ends the process or, like Ctrl-Z, suspends it."""
