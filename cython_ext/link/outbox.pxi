# Writing to a port that may be full: every message leaves whole, and commands never queue.

RETRY_S = 0.00025  # a USB transfer takes up to 1 ms, and nothing wakes us when it completes


@cython.final
cdef class Outbox:
    cdef object port
    cdef bytes begun  # must be finished: the "25" of "255" and a safe "0" would make "250"
    cdef bytes newest
    cdef readonly double leaving_s  # when bytes were last seen on their way out

    def __init__(self, port):
        self.port, self.begun, self.newest, self.leaving_s = port, b"", b"", -INFINITY

    @property
    def empty(self):
        return not (self.begun or self.newest)

    def offer(self, bytes command not None):
        """Send a command, or hold it until the one before has left. False if it displaced one that was held."""
        self.flush()
        displaced, self.newest = self.newest, command
        self.flush()
        return not displaced

    def insist(self, bytes message not None):
        """Send a message that must not be displaced, in place of any command that is held."""
        self.begun, self.newest = self.begun + message, b""
        self.flush()

    cpdef flush(self):
        cdef Py_ssize_t taken
        if self.begun:
            taken = self.write(self.begun)
            self.begun = self.begun[taken:]
        if self.newest and not self.begun and not self.port.busy():
            taken = self.write(self.newest)
            if taken:
                self.begun, self.newest = self.newest[taken:], b""

    def drain(self, double seconds):
        """Whether everything left in that time."""
        cdef double give_up = self.port.now() + seconds
        while not self.empty or self.port.busy():
            if self.port.now() >= give_up:
                return False
            self.port.sleep(RETRY_S)
            self.flush()
            self.leaving_s = self.port.now()
        return True

    cdef Py_ssize_t write(self, bytes data) except -1:
        self.leaving_s = self.port.now()
        return self.port.write(data)
