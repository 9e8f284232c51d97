# Gathers a run's samples, ticks and events into the blocks that leave the loop. `Block` describes their rows.

cdef enum:
    EVENTS_KEPT = 1000
    FIRST_BYTES = 100_000  # some thousands of samples, which show whether a sketch reports its inputs late


@cython.final
cdef class Journal:
    cdef list no_command, new_events
    cdef bytearray samples, ticks
    cdef long long blocks
    cdef readonly object events
    cdef readonly bytearray first_samples
    cdef readonly double time_s

    def __init__(self, header):
        self.no_command, self.new_events = [NAN] * len(header.rig.driven), []
        self.samples, self.ticks, self.first_samples = bytearray(), bytearray(), bytearray()
        self.events = deque(maxlen=EVENTS_KEPT)

    cdef int add_sample(self, double time_s, bint gap, y, u) except -1:
        cdef double[2] head = [time_s, gap]
        return append_row(self.samples, head, 2, y, u)

    cdef int add_tick(self, long long missed, double lateness_us, double compute_us, command, parameters) except -1:
        cdef double[4] head = [self.time_s, missed, lateness_us, compute_us]
        return append_row(self.ticks, head, 4, command or self.no_command, parameters)

    def say(self, text):
        event = (self.time_s, str(text))
        self.events.append(event)
        self.new_events.append(event)

    cpdef seal(self, dt, ending=None):
        block = Block(self.blocks, dt, bytes(self.samples), bytes(self.ticks), self.new_events, ending)
        if len(self.first_samples) < FIRST_BYTES:
            self.first_samples += self.samples
        self.samples, self.ticks, self.new_events = bytearray(), bytearray(), []
        self.blocks += 1
        return block


cdef int append_row(bytearray rows, const double* head, Py_ssize_t count, first, second) except -1:
    """`count` doubles and two runs of numbers, in this machine's byte order. A row is appended whole or not at all."""
    cdef Py_ssize_t start = len(rows), at = start + count * sizeof(double)
    cdef double value
    PyByteArray_Resize(rows, at + (len(first) + len(second)) * sizeof(double))
    memcpy(PyByteArray_AS_STRING(rows) + start, head, count * sizeof(double))
    try:
        for part in (first, second):
            for value in part:
                if at < len(rows):
                    memcpy(PyByteArray_AS_STRING(rows) + at, &value, sizeof(double))
                    at += sizeof(double)
    except BaseException:
        PyByteArray_Resize(rows, start)
        raise
    return 0
