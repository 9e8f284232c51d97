# What every port of the operating system does with its descriptor.

cdef extern from "sys/select.h":
    enum: FD_SETSIZE

cpdef enum:
    MOST_BYTES_A_READ = 1 << 16  # above a tick's worth at any baud rate; it bounds the work that a flood can cause

cdef char[MOST_BYTES_A_READ] received  # all ports share it, since `read` never lets go of the interpreter lock
cdef double LONGEST_WAIT_S = 3600  # keeps an infinite wait within what `select` takes
cdef object monotonic = time.monotonic


cdef class DescriptorPort:
    cdef public int _fd  # -1 while the port is closed
    cdef public object failsafe

    def __cinit__(self, *_, **__):
        self._fd = -1

    def read(self):
        """A terminal's `read` returns 0 both if nothing has come and if it has hung up. Only `select` tells which."""
        cdef Py_ssize_t count, length = 0
        while length < MOST_BYTES_A_READ and self.is_readable(0):
            count = read(self._fd, &received[length], MOST_BYTES_A_READ - length)
            if count > 0:
                length += count
            elif length or (count < 0 and (errno == EAGAIN or errno == EINTR)):
                break
            else:
                raise OSError(EIO, "the device is gone")
        return PyBytes_FromStringAndSize(received, length)

    def write(self, data):
        return self.failsafe.write(data)  # pyserial's own write can spin on a full buffer

    def now(self):
        return monotonic()

    def sleep(self, seconds):
        time.sleep(seconds)

    def wait(self, double until):
        """A signal's handler is run, and may end the wait early."""
        PyErr_CheckSignals()
        self.is_readable(min(until - <double>monotonic(), LONGEST_WAIT_S))
        PyErr_CheckSignals()

    def queued(self, int request):
        """The count of bytes that this `ioctl` request gives, or 0 while the port is closed."""
        cdef int count = 0
        if self._fd >= 0 and ioctl(self._fd, request, &count) < 0:
            raise OSError(errno, os.strerror(errno))
        return count

    @cython.final
    cdef bint is_readable(self, double within_s) except -1:
        """By `select`, since macOS cannot `poll` a terminal."""
        cdef long long within_us = <long long>ceil(1e6 * max(within_s, 0.0))
        cdef timeval timeout
        cdef fd_set watched
        cdef int ready, fd = self._fd
        if fd >= FD_SETSIZE:
            raise ValueError(f"the port cannot be watched: {os.strerror(EMFILE).lower()}")
        timeout.tv_sec, timeout.tv_usec = within_us // 1_000_000, within_us % 1_000_000
        FD_ZERO(&watched)
        if fd >= 0:
            FD_SET(fd, &watched)
        if within_us:
            with nogil:
                ready = select(fd + 1, &watched, NULL, NULL, &timeout)
        else:
            ready = select(fd + 1, &watched, NULL, NULL, &timeout)
        if ready < 0 and errno != EINTR:
            raise OSError(errno, os.strerror(errno))
        return ready > 0
