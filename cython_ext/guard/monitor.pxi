# One tick of fault detection on every reading, and the choice of the blocks that the models learn from.

cdef double COMMAND_MEMORY = 4  # blocks after a command's jump in which the reading may jump too
cdef double AT_REST_SIGMAS = 3  # a reading this near to its first value has not left its rest


@cython.final
cdef class Monitor:
    cdef readonly list sensors, commands, detectors
    cdef readonly long long ticks
    cdef readonly int level  # of the bank, whose block ended on this tick; or -1
    cdef readonly int runaway  # the output that has just been found to run away, or -1
    cdef bint one_way  # no command drives both ways
    cdef ArxBank bank
    cdef list runaway_detectors
    cdef double[MOST_SIGNALS][MOST_SIGNALS] commands_when_moved  # by output

    def __init__(self, wraps, driven, long long patience):
        """`wraps` says of each output whether it is an angle, and `patience` is in ticks."""
        if max(len(wraps), len(driven)) > MOST_SIGNALS:
            raise InputError(f"a rig has at most {MOST_SIGNALS} outputs and {MOST_SIGNALS} driven inputs.")
        self.runaway, self.bank = -1, ArxBank(len(wraps), len(driven))
        self.sensors = [SensorSignal(each) for each in wraps]
        self.commands = [CommandSignal(signal, patience) for signal in driven]
        self.one_way = not any([command.two_way for command in self.commands])
        self.runaway_detectors = [RunawayDetector(sensor, self.commands) for sensor in self.sensors]
        self.detectors = [
            FaultDetector(sensor, ParityModel(self.bank, i, self.commands), patience)
            for i, sensor in enumerate(self.sensors)
        ]

    def observe(self, y, commands):
        """Takes the readings, and the commands that acted before them.

        Returns whether a test is called for: a detector has a suspicion, or a command has spent its budget.
        """
        cdef double[2 * MOST_SIGNALS] signals
        cdef int i, outputs = self.bank.outputs
        cdef bint needs_test = False
        cdef CommandSignal command
        self.ticks, self.runaway = self.ticks + 1, -1
        for i in range(self.bank.inputs):
            command = <CommandSignal>self.commands[i]
            command.update(commands[i])
            signals[outputs + i] = command.value
            needs_test |= command.spent + 1 > command.budget
        for i in range(outputs):
            signals[i] = self.take_reading(i, <FaultDetector>self.detectors[i], y[i])
        self.level = self.bank.add(signals, self.ticks)
        if self.level >= 0:
            for i in range(outputs):
                needs_test |= self.end_block(i, <FaultDetector>self.detectors[i])
        return needs_test

    cdef double take_reading(self, int output, FaultDetector detector, double reading) noexcept:
        """Returns it as the models see it: counted from the first, and without spikes."""
        cdef SensorSignal sensor = detector.sensor
        cdef ParityModel model = detector.model
        if self.commands_moved_first(output, sensor, model.level < 0):
            self.bank.start_learning(output)
        if model.level >= 0:
            sensor.commanded_step *= 1 - 1 / (COMMAND_MEMORY * model.block)
            sensor.commanded_step = fmax(sensor.commanded_step, model.commanded_step())
        sensor.update(reading)
        if (<RunawayDetector>self.runaway_detectors[output]).update():
            self.runaway = output
        return sensor.value

    cdef bint end_block(self, int output, FaultDetector detector) noexcept:
        """Judges the block that has just ended, and then learns from it. Returns whether there is a suspicion."""
        cdef ArxBank bank = self.bank
        cdef int level = self.level
        cdef bint answered = detector.model.level == level and detector.update()
        if self.is_in_deadband(output, detector.sensor):
            return detector.suspicion != NONE
        if bank.learn(level, output, detector.sensor.noise, answered) and bank.best_level(output) == level:
            detector.offer_fit(level, bank.levels[level].blocks_learned[output])
        return detector.suspicion != NONE

    cdef bint is_in_deadband(self, int output, SensorSignal sensor) noexcept:
        """Whether light one-way commands leave the rig at rest, and so show nothing of its gain."""
        cdef Level* level = &self.bank.levels[self.level]
        cdef int i
        for i in range(self.bank.inputs):
            if fabs(level.blocks[self.bank.outputs + i][0]) > DEAD_ZONE:
                return False
        cdef bint at_rest = fabs(level.blocks[output][0]) < AT_REST_SIGMAS * sensor.noise
        return self.one_way and sensor.count > NOISE_TICKS and at_rest

    cdef bint commands_moved_first(self, int output, SensorSignal sensor, bint even_slowly) noexcept:
        """Whether a command has moved, and not in answer to this reading.

        When the reading moves first, a controller's commands follow it, and a fit would learn the controller's inverse.
        """
        cdef double* before = self.commands_when_moved[output]
        cdef bint led = False
        cdef CommandSignal command
        cdef double least
        cdef int i
        for i in range(self.bank.inputs):
            command = <CommandSignal>self.commands[i]
            led |= command.abrupt and not sensor.abrupt
            least = 2 * fmax(LEAST_MOVE, ABRUPT_STEP * command.usual_step)
            if sensor.moved_at >= sensor.count - 1 > 0:
                before[i] = command.value
            elif even_slowly and fabs(command.value - before[i]) > least:
                before[i], led = command.value, True
        return led
