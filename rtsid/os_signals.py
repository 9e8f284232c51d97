"""The signals of the operating system that would leave a rig on its last command."""

import signal


def _numbers(*names: str) -> frozenset[int]:
    return frozenset(getattr(signal, name) for name in names if hasattr(signal, name))


# The instruction that caused one runs again, so a handler written in Python would never get its turn.
_BAD_INSTRUCTIONS = _numbers("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP")
_HARMLESS = _numbers("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGINFO")
_UNCATCHABLE = _numbers("SIGKILL", "SIGSTOP")

CRASHES = _BAD_INSTRUCTIONS | {signal.SIGABRT}
"""The process dies of these whatever Python does, if its own code caused them."""

ENDINGS = frozenset(signal.valid_signals()) - _BAD_INSTRUCTIONS - _HARMLESS - _UNCATCHABLE
"""Python can handle these. If nothing does, each ends the process or, like Ctrl-Z, suspends it."""


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIGRTMIN+{number - signal.SIGRTMIN}"
