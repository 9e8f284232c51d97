# The calls that a signal may break into: a sleep, and a user's code. runtime/stopping.py catches the signals.

cdef object monotonic = time.monotonic, sleep = time.sleep


class Interrupted(BaseException):
    """Not an Exception, so that a user's `except Exception` cannot swallow it."""


cdef class Interruptible:
    cdef public object received  # the signal's name, or None
    cdef public bint interruptible

    def call(self, function, *arguments):
        return self.apply(function, arguments)

    @cython.final
    cdef apply(self, function, tuple arguments):
        try:
            self.interruptible = True
            PyErr_CheckSignals()  # compiled code runs no handler by itself, so a signal may have been waiting
            if self.received:
                raise Interrupted
            return function(*arguments)
        finally:
            self.interruptible = False


@cython.final
cdef class Hook:
    """A method of the controller. Whatever it raises comes out as a RigError."""

    cdef Interruptible signals
    cdef object method

    def __init__(self, Interruptible signals not None, method):
        self.signals, self.method = signals, method

    def __call__(self, *arguments):
        return self.apply(arguments)

    cdef apply(self, tuple arguments):
        try:
            return self.signals.apply(self.method, arguments)
        except (RigError, InputError):
            raise
        except (Exception, SystemExit) as error:
            raise RigError(f"the controller raised {describe(error)}") from error


def sleep_until(double deadline, /):
    """On the monotonic clock. It does not spin before the deadline, which made the tail of the lateness worse."""
    cdef double remaining_s = deadline - <double>monotonic()
    if remaining_s > 0:
        sleep(remaining_s)
