# Gives each reading the input that acted after it, and queues the pair (time_s, gap, y, u) for the estimators.

cpdef enum:
    BACKLOG = 4096  # pairs: four seconds at the highest rate

cdef enum:
    ENOUGH_INTERVALS = 10  # between samples, before their mean is believed
    ENOUGH_TICKS = 100  # arrival times are only as fine as a tick, so they give the sample time to 1% after this many


@cython.final
cdef class Pairing:
    cdef tuple signals  # the rig's inputs
    cdef list places  # of each input in a command, or None if it is not driven
    cdef list latest  # the last good reading of each input
    cdef bint all_driven, gap, clocked
    cdef tuple waiting  # a pair whose input comes with the next reading
    cdef object waiting_command, queue
    cdef double period_s, last_stamp_s, span_s
    cdef long long intervals
    cdef readonly long long dropped
    cdef readonly bint takes_reports_as_they_stand

    def __init__(self, rig):
        self.signals, self.period_s, self.all_driven = tuple(rig.inputs), rig.dt, rig.driven == rig.inputs
        self.places = [rig.driven.index(signal) if signal in rig.driven else None for signal in rig.inputs]
        self.latest, self.last_stamp_s, self.queue = [NAN] * len(rig.inputs), NAN, deque()

    cdef int add(self, readings, double time_s, before, after) except -1:
        """`after` is the command written once the newest reading was seen. The others were followed by `before`."""
        cdef Py_ssize_t left = len(readings)
        cdef bint gap, u_before
        cdef double stamp_s
        for reading in readings:
            y, reported, rig_time_s, gap, u_before = reading
            left -= 1
            gap, self.gap = gap or self.gap, False
            command = before if left else after
            self.clocked = rig_time_s is not None
            stamp_s = rig_time_s if self.clocked else time_s
            if not (gap or (time_s == 0 and not self.clocked)) and stamp_s >= self.last_stamp_s:
                self.intervals += 1
                self.span_s += stamp_s - self.last_stamp_s
            self.last_stamp_s = stamp_s
            self.release(reported if u_before and not gap else None)
            u = command if reported is None and self.all_driven else self.merge(reported, command)
            self.takes_reports_as_they_stand = reported is not None and not u_before
            pair = (stamp_s, gap, tuple(y), u)  # a copy: an adapter may use its array again
            if u_before:
                self.waiting, self.waiting_command = pair, command
            else:
                self.queue.append(pair)
        if len(self.queue) > BACKLOG:
            self.drop_oldest()
        return 0

    cdef inputs(self, reported, command):
        """For a controller: its own commands, and not the board's word on them, which hides the link's delay."""
        cdef Py_ssize_t i
        if self.all_driven:
            return tuple(command)
        for i, value in enumerate(self.merge(reported, command)):
            if isfinite(value):
                self.latest[i] = value
        return [self.latest[i] if place is None else command[place] for i, place in enumerate(self.places)]

    @property
    def dt(self):
        """The time between samples. It is not the loop's period if the rig prints faster or slower."""
        cdef double measured, least_span_s = 0 if self.clocked else ENOUGH_TICKS * self.period_s
        if self.intervals < ENOUGH_INTERVALS or self.span_s <= least_span_s:
            return self.period_s
        measured = self.span_s / self.intervals
        return self.period_s if fabs(measured / self.period_s - 1) < SAME_RATE else float(f"{measured:.3g}")

    cdef int release(self, reported) except -1:
        """Queues the pair that is waiting, if there is one, with the inputs that have now been reported for it."""
        if self.waiting is not None:
            stamp_s, gap, y, u = self.waiting
            self.queue.append((stamp_s, gap, y, u if reported is None else self.merge(reported, self.waiting_command)))
            self.waiting = None
        return 0

    cdef list merge(self, reported, command):
        """Each input as the rig reported it, or else as it was commanded."""
        cdef Py_ssize_t i
        cdef list u = [None] * len(self.signals) if reported is None else list(reported)
        if len(u) != len(self.signals):
            raise RigError(f"the adapter read {len(u)} inputs, and the rig has {len(self.signals)}.")
        for i in range(len(u)):
            if u[i] is None and self.places[i] is None:
                name = self.signals[i].name
                raise RigError(f'the rig does not report "{name}". To drive it, give its limits as low:high.')
            if u[i] is None:
                u[i] = command[self.places[i]]
        return u

    cdef int drop_oldest(self) except -1:
        while len(self.queue) > BACKLOG // 2:
            self.queue.popleft()
            self.dropped += 1
        stamp_s, _, y, u = self.queue[0]
        self.queue[0] = (stamp_s, True, y, u)
        return 0
