# How things stood when a reading last answered the commands, and how far it has fallen back since.

cdef double LEAST_CHANGE = 0.1  # of a holding effort or of the range seen: a smaller change is ignored
cdef double DEAD_ZONE = 0.3  # of its reach: a command this near its safe value may do nothing


@cython.final
cdef class Baseline:
    cdef readonly double low, high  # the range seen
    cdef readonly double rest  # where the reading goes without effort
    cdef double effort, effect
    cdef double[MOST_SIGNALS] commands
    cdef double tested_load  # the residual that the model came with, or that a test has shown to be a load
    cdef double holding_effort  # that last held the reading still, away from its rest; 0 if none has
    cdef double retreat  # how far the reading has moved against an effort that did not let up
    cdef double advancing_effort  # under which it last moved with the effort
    cdef long long pushing_blocks  # since the effort changed its sign
    cdef ParityModel model

    def __init__(self, ParityModel model):
        self.model = model

    def command(self, int command):
        return self.commands[command]

    cpdef bint has_retreated(self) noexcept:
        return self.retreat > LEAST_CHANGE * self.span() + CLEAR_SIGMAS * self.model.noise

    cdef void renew(self, SensorSignal sensor) noexcept:
        """Makes the present the baseline."""
        cdef ParityModel model = self.model
        cdef int i
        self.effort, self.effect = model.efforts[0], model.effects[0]
        self.low, self.high = sensor.low, sensor.high
        self.rest = 0 if model.two_way else self.low if model.direction > 0 else self.high
        for i in range(model.bank.inputs):
            self.commands[i] = model.bank.levels[model.level].blocks[model.bank.outputs + i][1]

    cdef inline double span(self) noexcept:
        return self.high - self.low

    cdef inline bint is_away_from_rest(self, double reading) noexcept:
        return fabs(reading - self.rest) > LEAST_CHANGE * self.span()

    cdef inline double residual_change(self) noexcept:
        return self.model.residual() - (self.effort - self.effect)

    cdef inline double lost_effort(self) noexcept:
        """The effort without effect, with all that was taken for a load untested: a loose sensor answers, if weakly."""
        return (self.model.residual() - self.tested_load) * copysign(1, self.model.efforts[0])

    cdef inline bint would_hold(self, double effort) noexcept:
        """Whether this effort should keep the reading from falling back."""
        if self.model.two_way:
            return copysign(1, effort) * (effort - (1 - LEAST_CHANGE) * self.effort) > 0
        return fabs(effort) > (1 - LEAST_CHANGE) * (self.holding_effort or DEAD_ZONE * self.model.authority)

    cdef void note_hold(self, double effort) noexcept:
        """Notes that the reading has settled under this effort."""
        if not self.holding_effort or fabs(self.residual_change()) < LEAST_CHANGE * self.model.authority:
            self.holding_effort = fabs(effort)
        if self.lost_effort() < 0:  # a load that helps must not hide a later fault
            self.tested_load = self.model.residual()

    cdef void update_retreat(self) noexcept:
        """Called at the end of each block."""
        cdef ParityModel model = self.model
        cdef double side = copysign(1, model.efforts[0]), advance = side * model.moved
        cdef double least = LEAST_CHANGE * fabs(self.effort) + CLEAR_SIGMAS * model.noise
        if advance > 0 or (side * self.residual_change() > least and self.would_hold(model.efforts[0])):
            self.retreat = fmax(self.retreat - advance, 0)
        if advance > 0:
            self.advancing_effort = model.efforts[0]
        elif fabs(model.efforts[0]) < (1 - LEAST_CHANGE) * fabs(self.advancing_effort) and not model.two_way:
            self.retreat = 0  # the effort has let up, whatever the model makes of its size
        if model.efforts[0] * model.efforts[1] <= 0:
            self.retreat = self.pushing_blocks = 0
        self.pushing_blocks += 1
