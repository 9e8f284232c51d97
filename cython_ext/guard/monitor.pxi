# One tick of watching every reading.

cdef double COMMAND_MEMORY = 4  # blocks after a command's jump in which the reading may jump too


@cython.final
cdef class Monitor:
    cdef readonly list sensors, drives, answers
    cdef readonly long long ticks
    cdef readonly int level  # whose block ended on this tick, or -1
    cdef readonly int runaway  # the output that has just been found to run away, or -1
    cdef bint one_way
    cdef Ladder ladder
    cdef list growths
    cdef double[MOST_SIGNALS][MOST_SIGNALS] commands_when_moved  # by output

    def __init__(self, wraps, driven, long long patience):
        """`wraps` says of each output whether it is an angle, and `patience` is in ticks."""
        if max(len(wraps), len(driven)) > MOST_SIGNALS:
            raise InputError(f"a rig has at most {MOST_SIGNALS} outputs and {MOST_SIGNALS} driven inputs.")
        self.runaway, self.ladder = -1, Ladder(len(wraps), len(driven))
        self.sensors = [Sensor(each) for each in wraps]
        self.drives = [Drive(signal, patience) for signal in driven]
        self.one_way = not any([drive.two_way for drive in self.drives])
        self.growths = [Growth(sensor, self.drives) for sensor in self.sensors]
        self.answers = [
            Answers(sensor, Response(self.ladder, i, self.drives), patience) for i, sensor in enumerate(self.sensors)
        ]

    def observe(self, y, commands):
        """The readings, and the commands that acted before them. Returns whether there is a doubt or a spent dose."""
        cdef double[2 * MOST_SIGNALS] signals
        cdef int i, outputs = self.ladder.outputs
        cdef bint doubted = False
        cdef Drive drive
        self.ticks, self.runaway = self.ticks + 1, -1
        for i in range(self.ladder.inputs):
            drive = <Drive>self.drives[i]
            drive.update(commands[i])
            signals[outputs + i] = drive.value
            doubted |= drive.dose + 1 > drive.allowance
        for i in range(outputs):
            signals[i] = self.read(i, <Answers>self.answers[i], y[i])
        self.level = self.ladder.add(signals, self.ticks)
        if self.level >= 0:
            for i in range(outputs):
                doubted |= self.end_block(i, <Answers>self.answers[i])
        return doubted

    cdef double read(self, int output, Answers answers, double reading) noexcept:
        cdef Sensor sensor = answers.sensor
        cdef Response response = answers.response
        if self.commands_led(output, sensor, response.level < 0):
            self.ladder.begin_lesson(output)
        if response.level >= 0:
            sensor.commanded *= 1 - 1 / (COMMAND_MEMORY * response.block)
            sensor.commanded = fmax(sensor.commanded, response.commanded_step())
        sensor.update(reading)
        if (<Growth>self.growths[output]).runs_away():
            self.runaway = output
        return sensor.value

    cdef bint end_block(self, int output, Answers answers) noexcept:
        cdef Ladder ladder = self.ladder
        cdef int level = self.level
        cdef bint answered = answers.response.level == level and answers.update()
        if self.is_idle(output, answers.sensor):
            return answers.doubt != NONE
        if ladder.learn(level, output, answers.sensor.noise, answered) and ladder.best(output) == level:
            answers.consider(level, ladder.levels[level].weight[output])
        return answers.doubt != NONE

    cdef bint is_idle(self, int output, Sensor sensor) noexcept:
        """Light one-way commands that leave a rig at rest are in its deadband, and show nothing of its gain."""
        cdef Level* level = &self.ladder.levels[self.level]
        cdef int i
        for i in range(self.ladder.inputs):
            if fabs(level.blocks[self.ladder.outputs + i][0]) > DEAD_ZONE:
                return False
        return self.one_way and sensor.count > NOISE_TICKS and fabs(level.blocks[output][0]) < 3 * sensor.noise

    cdef bint commands_led(self, int output, Sensor sensor, bint even_slowly) noexcept:
        """Whether a command has moved, and not in answer to this reading.

        When the reading moves first, a controller's commands follow it, and a fit would learn the controller backwards.
        """
        cdef double* before = self.commands_when_moved[output]
        cdef bint led = False
        cdef Drive drive
        cdef int i
        for i in range(self.ladder.inputs):
            drive = <Drive>self.drives[i]
            led |= drive.abrupt and not sensor.abrupt
            if sensor.moved_at >= sensor.count - 1 > 0:
                before[i] = drive.value
            elif even_slowly and fabs(drive.value - before[i]) > 2 * fmax(LEAST_MOVE, ABRUPT * drive.usual_step):
                before[i], led = drive.value, True
        return led
