# The loop: one tick at each absolute deadline. docs/architecture.md follows a sample through it.

cdef double FIRST_SAMPLE_S = 10  # a bootloader and a slow setup() take some seconds
cdef double POLL_S = 0.001  # between looks for that first sample
cdef double RETURN_S = 5, RECONNECT_S = 30  # how long a silent rig, and an unplugged one, may take to come back
cdef double BLOCK_S = 0.1
cdef double LEARNED_PER_S = 5000  # at some tens of microseconds each, a backlog takes about a quarter of every period
cdef double MOST_LEARNED = 1000  # in one tick, however slow the loop
cdef double ROUNDING_S = 1e-9  # a tick's time is a multiple of a period that no double holds exactly


@cython.final
cdef class Loop:
    cdef object adapter, guard, snapshots, now, sleep_until
    cdef Hook step  # None without a controller
    cdef Feed estimators
    cdef Journal journal
    cdef Stopwatch timing
    cdef Interruptible signals
    cdef Deadlines watchdog
    cdef Sensors sensors
    cdef object y, reported  # the newest whole measurement, and the rig's word on its inputs
    cdef object unsent, status  # the last block and its summary, until they are sent
    cdef double period_s, seal_at_s, return_s
    cdef long long learned_per_tick, changes
    cdef bint aborted
    cdef readonly object actuator
    cdef readonly Pairing pairing
    cdef readonly tuple compared  # a recent measurement, and what the identifier had predicted for it
    cdef readonly long long ticks, missed
    cdef readonly bint silent
    cdef public object fault
    cdef public object keep, summarise, show  # each is called for every block, or is None
    cdef public object steering

    def __init__(self, *, adapter, step, guard, actuator, watchdog, estimators, snapshots, journal, timing, clock,
                 signals):
        self.adapter, self.step, self.guard, self.actuator, self.watchdog = adapter, step, guard, actuator, watchdog
        self.estimators, self.snapshots, self.journal, self.timing = estimators, snapshots, journal, timing
        self.now, self.sleep_until, self.signals = clock.now, clock.sleep_until, signals
        self.sensors, self.pairing, self.period_s = Sensors(adapter.rig), Pairing(adapter.rig), adapter.rig.dt
        self.learned_per_tick = <long long>rint(min(LEARNED_PER_S * self.period_s, MOST_LEARNED))
        self.y, self.compared = (), ((), ())

    def run(self, seconds, bint arm, core):
        """`core` is a context to hold between ticks, or None."""
        cdef double slots = INFINITY if seconds is None else max(1.0, rint(seconds / self.period_s))
        cdef double origin, deadline, due = 0, lateness_s = 0
        cdef long long slot = 0, missed = 0
        readings = self.first_readings()
        if arm:
            self.actuator.arm()
        origin = self.now()
        while slot < slots and not self.aborted:
            self.watchdog.begin_tick()
            self.tick(slot * self.period_s, 1e6 * lateness_s, missed, readings)
            self.require_punctuality()
            self.watchdog.begin_wait()
            slot, readings = slot + 1, None
            deadline = origin + slot * self.period_s
            if core is None:
                due = self.wait(deadline)
            else:
                with core:
                    due = self.wait(deadline)
            origin += due - deadline
            lateness_s = max(0.0, <double>self.now() - due)
            # Rounding keeps the next tick at least half a period away: a burst of late ticks is worse than none.
            missed = <long long>min(rint(lateness_s / self.period_s), slots - slot)
            self.missed += missed
            slot += missed
            self.watchdog.count_tick(missed)
            self.require_punctuality()
        if self.silent:
            raise RigError(self.sensors.silence(self.sensors.patience_s))

    def finish(self):
        """Learn what is still queued. The outputs are safe by now."""
        self.pairing.release(None)
        self.take_events()
        with contextlib.suppress(Exception):  # the model must not be lost to a watcher that fails
            try:
                self.send_block()
            except RigError as error:
                self.fault = self.fault or str(error)
        with contextlib.suppress(RigError):  # a plant whose equations fail has ended the run already
            self.learn(len(self.pairing.queue))

    def stop_safe(self, fault):
        """The first fault is the run's."""
        if self.fault is None:
            self.fault = fault
            self.journal.say(fault)
        self.actuator.make_safe()  # last, since it may hang

    def abort(self, fault):
        """Called from the watchdog's thread."""
        if self.actuator.armed:
            self.aborted = True
            self.stop_safe(fault)

    cdef int require_punctuality(self) except -1:
        """A rig that is only watched loses nothing but samples."""
        fault = self.watchdog.fault()
        if fault is not None and self.actuator.armed:
            raise RigError(fault)
        return 0

    cdef int tick(self, double time_s, double lateness_us, long long missed, readings) except -1:
        cdef Stopwatch timing = self.timing
        timing.start()
        self.journal.time_s = time_s
        self.answer_sample(time_s, missed, self.adapter.read() if readings is None else readings)
        self.learn(self.learned_per_tick)
        command = self.actuator.acting if self.actuator.armed else None
        parameters = self.estimators.parameters.values()
        self.journal.add_tick(missed, lateness_us, timing.lapped - timing.started, command, parameters)
        self.serve_workers(time_s)
        timing.current[TOTAL] = timing.lapped - timing.started
        timing.current[COMPUTE] = timing.current[TOTAL] - timing.current[ADOPT]
        timing.current[LATENESS] = lateness_us
        timing.close_tick()
        return 0

    cdef int answer_sample(self, double time_s, long long missed, readings) except -1:
        """From the readings to the command's departure. All that can wait comes after this."""
        cdef Stopwatch timing = self.timing
        cdef bint fresh
        actuator = self.actuator
        if missed and len(readings) == 1 and readings[0].time_s is None:
            self.pairing.gap = True  # a sensor that is polled took no samples meanwhile
        before = actuator.acting
        try:
            fresh = self.check(readings, time_s)
            timing.lap(READ)
            if actuator.armed:
                if missed or not fresh:
                    self.guard.skip(before, missed + (not fresh))
                if fresh:
                    self.guard.observe(self.y, before, self.reported)
            if self.steering is not None and self.steering.has_orders(0):
                self.steering.take_orders(actuator.armed)
            command = self.guard.ease(self.control(time_s, fresh))
            timing.lap(CONTROL)
            self.require_punctuality()
            actuator.send(command)
        except BaseException:
            actuator.make_safe()
            raise
        finally:
            timing.lap(WRITE)
            timing.current[LATENCY] = 1e6 * <double>self.adapter.age_s + timing.lapped - timing.started
            self.ticks += 1
            self.pairing.add(readings, time_s, before, actuator.acting)
        return 0

    cdef double wait(self, double deadline) except? -1:
        """Returns when the tick was due: a rig with its own clock may move that a little."""
        if self.adapter.paced:
            return self.signals.apply(self.adapter.wait, (deadline,))
        self.signals.apply(self.sleep_until, (deadline,))
        return deadline

    cdef first_readings(self):
        cdef double patience_s = max(FIRST_SAMPLE_S, self.sensors.patience_s), give_up = self.now() + patience_s
        while True:
            readings = self.signals.apply(self.adapter.read, ())
            if self.sensors.newest(readings, 0.0) is not None:
                return readings
            if self.now() >= give_up:
                raise RigError(self.sensors.silence(patience_s))
            self.signals.apply(self.sleep_until, (self.now() + POLL_S,))

    cdef bint check(self, readings, double time_s) except -1:
        """Whether there is a new measurement."""
        if self.adapter.disarmed and self.actuator.armed:
            self.take_events()
            self.stop_safe("the rig stopped taking commands, and stays disarmed.")
        try:
            newest = self.sensors.newest(readings, time_s)
        except OutOfRange as error:
            raise RigError(f"{error}{self.guard.blame(error.place, error.value)}") from None
        if newest is None:
            self.bear_silence(time_s - self.sensors.heard_s)
            return False
        if self.silent:
            self.silent, self.pairing.gap = False, True
            self.journal.say("the readings are back.")
        self.y, self.reported = newest, readings[-1].u
        return True

    cdef int bear_silence(self, double seconds) except -1:
        cdef double patience_s = self.sensors.patience_s
        if seconds < patience_s - ROUNDING_S:
            return 0
        cause = self.sensors.silence(patience_s)
        if not self.silent:
            self.silent, self.return_s = True, RETURN_S
            if self.actuator.armed:
                self.stop_safe(cause)
            else:
                self.journal.say(cause)
        if self.adapter.reconnecting:
            self.return_s = RECONNECT_S
        if seconds >= patience_s + self.return_s:
            raise RigError(cause)
        return 0

    cdef control(self, double time_s, bint fresh):
        if self.step is None or self.fault:
            return self.actuator.safe_values
        u = self.pairing.inputs(self.reported, self.actuator.acting)
        fields = time_s, as_array(self.y), self.estimators.parameters, self.changes, fresh, u
        sample = new_tuple(Sample, fields)  # a named tuple's own constructor is written in Python
        return self.actuator.clamp(self.step.apply((sample,)))

    cdef int learn(self, long long most) except -1:
        queue, identifier = self.pairing.queue, self.estimators.identifier
        for _ in range(min(most, len(queue))):
            time_s, gap, y, u = queue.popleft()
            self.journal.add_sample(time_s, gap, y, u)
            if self.journal.time_s >= self.seal_at_s and not queue:
                self.compared = y, identifier.prediction.tolist()
            self.timing.lap(RECORD)
            self.estimators.take(gap, y, u)
        if <long long>identifier.changes != self.changes:
            self.changes = identifier.changes
            steps = identifier.gain_steps.items()
            said = [f"the gain from {name} seems to have changed by about {gain - 1:+.0%}." for name, gain in steps]
            self.journal.say(" ".join(said) or "the rig has changed.")
        return 0

    cdef int serve_workers(self, double time_s) except -1:
        """Seals a block, takes in the workers' answers, or sends a block. Each has a tick to itself if there is one."""
        cdef bint busy = time_s >= self.seal_at_s
        if busy:
            self.send_block()
            self.seal_at_s = time_s + BLOCK_S - ROUNDING_S
            self.take_events()
            self.unsent = block = self.journal.seal(self.pairing.dt)
            self.snapshots.send(block, time_s)
            if self.show is not None:
                self.status = self.summarise(block.events)
        self.timing.lap(RECORD)
        cdef bint last_of_block = time_s + self.period_s >= self.seal_at_s
        busy |= self.snapshots.exchange(not self.fault, busy and not last_of_block)
        self.timing.lap(ADOPT)
        if self.unsent is not None and (last_of_block or not busy):
            self.send_block()
            self.timing.lap(RECORD)
        return 0

    cdef int send_block(self) except -1:
        block, status, self.unsent, self.status = self.unsent, self.status, None, None
        if block is not None and self.keep is not None:
            self.keep(block)
        if status is not None:
            self.show(block, status)
        return 0

    cdef int take_events(self) except -1:
        events = self.adapter.events
        while events:
            self.journal.say(events.pop(0))
        return 0


cdef object new_tuple = tuple.__new__


cdef as_array(values):
    cdef cnp.npy_intp i, length = len(values)
    cdef cnp.ndarray array = cnp.PyArray_SimpleNew(1, &length, cnp.NPY_DOUBLE)
    for i in range(length):
        (<double*>cnp.PyArray_DATA(array))[i] = values[i]
    return array
