"""Sends a serial rig's safe bytes when Python cannot: while the interpreter lock is held, or as the process dies.

Every write to the port passes through here. That is how a half-written message is finished before the safe bytes, and
how no command can follow them.
"""

import os
import threading
import time

from cpython.pythread cimport WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock
from cpython.pythread cimport PyThread_free_lock, PyThread_type_lock
from libc.errno cimport EAGAIN, EINTR, errno
from libc.signal cimport SIG_DFL, SIG_IGN, SIGBUS, SIGFPE, SIGILL, SIGSEGV, raise_
from libc.stdlib cimport atexit, malloc
from libc.string cimport memset
from posix.signal cimport SA_ONSTACK, SA_SIGINFO, SS_DISABLE, sigaction, sigaction_t, sigaltstack, siginfo_t, stack_t
from posix.time cimport clock_gettime, nanosleep, timespec
from posix.types cimport clockid_t, pid_t
from posix.unistd cimport getpid, write

from rtsid.os_signals import CRASHES, ENDINGS
from rtsid.threads import start_above_caller

cdef extern from "Python.h":
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible) nogil

cdef enum:
    LOOK_EVERY_US = 50_000  # so long, at most, a crashed process lives on before its rig is safe
    RETRY_EVERY_US = 1000  # about ten bytes at 115200 baud
    DYING_RETRIES = 1000  # a port that takes nothing must not keep a crashed process alive for over a second
    HANDLER_STACK_BYTES = 1 << 17  # the fault handler that prints Python's traceback may follow ours on it
    SIGNAL_NUMBERS = 129  # MIPS has the most


cdef struct Unsent:
    const char *start
    Py_ssize_t length


# Linux's monotonic clock stands still while the machine is suspended, and a rig does not.
cdef clockid_t clock = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
cdef PyThread_type_lock writing = PyThread_allocate_lock()
cdef volatile int deaths = 0  # how often the process has begun to die
cdef volatile int unsafe_rigs = 0
cdef pid_t owner = 0  # a forked child inherits the handlers, and not the rigs
cdef sigaction_t displaced[SIGNAL_NUMBERS]


cdef class Failsafe:
    """A dead man's switch on a descriptor that does not block. Without one, as on a simulated port, it never arms."""

    cdef public int descriptor
    cdef bint armed, fired, counted
    cdef double patience_s, deadline_s
    cdef int deaths_before
    cdef Unsent begun, safe
    cdef bytes begun_owner, safe_owner
    cdef PyThread_type_lock watching
    cdef object thread

    def __cinit__(self):
        self.descriptor = -1
        self.watching = PyThread_allocate_lock()
        if not self.watching:
            raise MemoryError

    def __dealloc__(self):
        if self.watching:
            PyThread_free_lock(self.watching)

    def arm(self, bytes safe not None, double patience_s):
        """From now on `safe` is sent if `feed` is not called for that long, or if the process dies."""
        global unsafe_rigs
        if self.descriptor < 0 or self.armed:
            return
        PyThread_acquire_lock(self.watching, WAIT_LOCK)
        self.safe_owner, self.safe = safe, Unsent(safe, len(safe))
        self.patience_s, self.deadline_s, self.deaths_before = patience_s, uptime_s() + patience_s, deaths
        PyThread_acquire_lock(writing, WAIT_LOCK)
        self.armed, self.fired, self.counted = True, False, True
        unsafe_rigs += 1
        PyThread_release_lock(writing)
        catch_deaths()
        started = threading.Lock()
        started.acquire()
        self.thread = start_above_caller("rtsid failsafe", self._watch, started)
        started.acquire()

    cpdef bint feed(self) noexcept:
        """False once it is too late."""
        if self.due():
            return False
        self.deadline_s = uptime_s() + self.patience_s
        return True

    def write(self, bytes data not None):
        """How many bytes the port took. Once the safe bytes are due, all others are swallowed."""
        cdef Unsent message = Unsent(data, len(data))
        cdef int error = 0
        PyThread_acquire_lock(writing, WAIT_LOCK)
        if self.due():
            message.length = 0
        else:
            error = send(self.descriptor, &message)
            if message.length < len(data):
                self.begun_owner, self.begun = data, message
        PyThread_release_lock(writing)
        if error:
            raise OSError(error, os.strerror(error))
        return len(data) - message.length

    def release(self):
        """Stop watching. Returns what it owes the port and has not yet written."""
        if not self.armed:
            return b""
        PyThread_acquire_lock(writing, WAIT_LOCK)
        owed = self.due()
        self.armed = False
        self.uncount()
        PyThread_release_lock(writing)
        PyThread_release_lock(self.watching)
        if self.thread:
            self.thread.join()
        if not unsafe_rigs:
            restore_handlers()
        return self.begun.start[:self.begun.length] + self.safe.start[:self.safe.length] if owed else b""

    def _watch(self, started):
        cdef bint locked
        started.release()  # compiled code keeps the interpreter lock up to the next line, so `arm` cannot get ahead
        with nogil:
            while not PyThread_acquire_lock_timed(self.watching, self.pause_us(), False):
                if not self.due():
                    continue
                # A dying thread that was in `write` never lets go.
                locked = PyThread_acquire_lock_timed(writing, LOOK_EVERY_US, False)
                if self.armed and (locked or deaths != self.deaths_before):
                    self.send_safe_bytes()
                if locked:
                    PyThread_release_lock(writing)
            PyThread_release_lock(self.watching)

    cdef long long pause_us(self) noexcept nogil:
        return RETRY_EVERY_US if self.fired and self.counted else LOOK_EVERY_US

    cdef bint due(self) noexcept nogil:
        if self.armed and (deaths != self.deaths_before or uptime_s() > self.deadline_s):
            self.fired = True
        return self.armed and self.fired

    cdef void send_safe_bytes(self) noexcept nogil:
        cdef int error = send(self.descriptor, &self.begun)
        if not error and not self.begun.length:
            error = send(self.descriptor, &self.safe)
        if error or not self.safe.length:
            self.uncount()

    cdef void uncount(self) noexcept nogil:
        global unsafe_rigs
        unsafe_rigs -= self.counted
        self.counted = False


def has_default_action(int number):
    """`signal.getsignal` does not know of handlers that C code sets, as `faulthandler.register` does."""
    cdef sigaction_t present
    return not sigaction(number, NULL, &present) and present.sa_handler == SIG_DFL


cpdef double uptime_s() noexcept nogil:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef int send(int descriptor, Unsent *message) noexcept nogil:
    """Writes what fits. Returns the error's number if the port is gone."""
    cdef Py_ssize_t taken = write(descriptor, message.start, message.length) if message.length else 0
    if taken < 0:
        return 0 if errno == EAGAIN or errno == EINTR else errno
    message.start += taken
    message.length -= taken
    return 0


cdef void wait_for_safe_bytes() noexcept nogil:
    """Runs in a signal handler, so it takes no lock."""
    global deaths
    cdef timespec pause
    cdef int _
    if getpid() != owner:
        return
    deaths += 1
    pause.tv_sec, pause.tv_nsec = 0, 1000 * RETRY_EVERY_US
    for _ in range(DYING_RETRIES):
        if not unsafe_rigs:
            return
        nanosleep(&pause, NULL)


cdef void on_deadly_signal(int number, siginfo_t *cause, void *context) noexcept nogil:
    wait_for_safe_bytes()
    sigaction(number, &displaced[number], NULL)
    # A faulty instruction runs again, and so gives the displaced handler, or the core dump, the true cause.
    if cause.si_code <= 0 or number not in (SIGSEGV, SIGBUS, SIGFPE, SIGILL):
        raise_(number)


cdef void catch_deaths() except *:
    """Crashes, and the signals that Python does not handle: only its main thread can ask it to."""
    global owner
    cdef sigaction_t ours, present
    cdef int number
    owner = getpid()
    memset(&ours, 0, sizeof(ours))
    ours.sa_sigaction, ours.sa_flags = on_deadly_signal, SA_SIGINFO | SA_ONSTACK
    for number in ENDINGS | CRASHES:
        if sigaction(number, NULL, &present) or is_ours(&present) or present.sa_handler == SIG_IGN:
            continue
        if present.sa_handler == SIG_DFL or number in CRASHES:
            sigaction(number, &ours, &displaced[number])
    provide_handler_stack()


cdef void restore_handlers() except *:
    cdef sigaction_t present
    cdef int number
    for number in ENDINGS | CRASHES:
        if not sigaction(number, NULL, &present) and is_ours(&present):
            sigaction(number, &displaced[number], NULL)


cdef bint is_ours(sigaction_t *action) noexcept:
    return <void *>action.sa_sigaction == <void *>on_deadly_signal


cdef void provide_handler_stack() noexcept:
    """After endless recursion the thread's own stack has no room for a handler. The thread keeps this one for good."""
    cdef stack_t stack
    if not sigaltstack(NULL, &stack) and stack.ss_flags & SS_DISABLE:
        stack.ss_sp, stack.ss_size, stack.ss_flags = malloc(HANDLER_STACK_BYTES), HANDLER_STACK_BYTES, 0
        if stack.ss_sp:
            sigaltstack(&stack, NULL)


atexit(wait_for_safe_bytes)  # C code may call exit(), and a script may end while a daemon thread drives the rig
