# How things stood when a reading last answered the commands, and how far it has been driven back since.

cdef double DRIFT = 0.1  # of a holding effort or of the range seen: the least change that is worth a thought
cdef double DEAD_ZONE = 0.3  # of its reach: a command this near its safe value may do nothing


@cython.final
cdef class Baseline:
    cdef readonly double low, high  # the range seen
    cdef readonly double rest  # where the reading goes without effort
    cdef double effort, effect
    cdef double[MOST_SIGNALS] commands
    cdef double tested_load  # the residual that the model came with, or that a test has vouched for
    cdef double holding  # the effort that last held the reading still, away from its rest; 0 if none has
    cdef double retreat  # of the reading, against an effort that did not let up
    cdef double advancing  # the effort under which it last advanced
    cdef long long pushing_blocks  # since the effort changed its sign
    cdef Response response

    def __init__(self, Response response):
        self.response = response

    def command(self, int command):
        return self.commands[command]

    cpdef bint has_retreated(self) noexcept:
        return self.retreat > DRIFT * self.span() + CLEAR_SIGMAS * self.response.noise

    cdef void renew(self, Sensor sensor) noexcept:
        cdef Response response = self.response
        cdef int i
        self.effort, self.effect = response.efforts[0], response.effects[0]
        self.low, self.high = sensor.low, sensor.high
        self.rest = 0 if response.two_way else self.low if response.push > 0 else self.high
        for i in range(response.ladder.inputs):
            self.commands[i] = response.ladder.levels[response.level].blocks[response.ladder.outputs + i][1]

    cdef inline double span(self) noexcept:
        return self.high - self.low

    cdef inline bint is_away(self, double reading) noexcept:
        return fabs(reading - self.rest) > DRIFT * self.span()

    cdef inline double unanswered(self) noexcept:
        """The change of the residual."""
        return self.response.residual() - (self.effort - self.effect)

    cdef inline double missing(self) noexcept:
        """The effort without effect, with all that was written off untested: a loose sensor answers too, if weakly."""
        return (self.response.residual() - self.tested_load) * copysign(1, self.response.efforts[0])

    cdef inline bint would_hold(self, double effort) noexcept:
        """Whether this effort should keep the reading from falling back."""
        if self.response.two_way:
            return copysign(1, effort) * (effort - (1 - DRIFT) * self.effort) > 0
        return fabs(effort) > (1 - DRIFT) * (self.holding or DEAD_ZONE * self.response.authority)

    cdef void note_hold(self, double effort) noexcept:
        """The reading has settled under this effort."""
        if not self.holding or fabs(self.unanswered()) < DRIFT * self.response.authority:
            self.holding = fabs(effort)
        if self.missing() < 0:  # a load that helps must not hide a later fault
            self.tested_load = self.response.residual()

    cdef void follow_retreat(self) noexcept:
        cdef Response response = self.response
        cdef double side = copysign(1, response.efforts[0]), advance = side * response.moved
        cdef double least = DRIFT * fabs(self.effort) + CLEAR_SIGMAS * response.noise
        if advance > 0 or (side * self.unanswered() > least and self.would_hold(response.efforts[0])):
            self.retreat = fmax(self.retreat - advance, 0)
        if advance > 0:
            self.advancing = response.efforts[0]
        elif fabs(response.efforts[0]) < (1 - DRIFT) * fabs(self.advancing) and not response.two_way:
            self.retreat = 0  # the effort has let up, whatever the model makes of its size
        if response.efforts[0] * response.efforts[1] <= 0:
            self.retreat = self.pushing_blocks = 0
        self.pushing_blocks += 1
