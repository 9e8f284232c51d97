# What a plan is scored by. For each output in each step:
#
#     weight (y - wanted)^2  +  the same, much stiffer, outside a corridor  +  stiffer still beyond a fence
#
# The fence keeps a range. The corridor keeps a speed limit, and keeps a step from overshooting.

cdef double CORRIDOR = 30  # times an output's weight
cdef double FENCE = 2  # at the end of its margin, a step costs this many times the largest error of the plan
cdef double STEP = 0.01, UPSET = 0.04  # of the ground: a jump of a goal, and an error
cdef double SWING_MARGINS = 1.3  # more of them while an angle swings: its model is young, and its cart is quick
cdef double FAR_ANGLE = 0.5  # radians from its set-point: beyond this, an angle may have to swing past it


@cython.final
cdef class Objective:
    """Its owner writes into the arrays. All are by output, and in the outputs' own units."""

    cdef readonly double[:, ::1] goals  # by step of the plan
    cdef readonly double[::1] sizes  # an error of this size costs 1
    cdef readonly double[::1] shares  # of that weight which following the goal has
    cdef readonly double[::1] tolerances  # an error within this is not a step
    cdef readonly double[::1] speeds  # the most in one step
    cdef readonly double[:, ::1] fences, ground  # rows low and high. Goals are kept on known ground
    cdef readonly double[::1] margins  # between a fence and the end of its range
    cdef public double landing  # the share of a step that may be left after each sample, as it nears its end
    cdef double[:, ::1] wanted, floors, ceilings
    cdef double[MOST_SIGNALS] weights, stiffness, lowest, highest  # the last two are the fences of this plan
    cdef double[MOST_SIGNALS] foreseen, sides  # the next goal, and from which side an output is closing in
    cdef bint[MOST_SIGNALS] wraps
    cdef int outputs, horizon
    cdef bint[MOST_SIGNALS] stepped  # in the last sample
    cdef bint swinging  # an angle is far from its goal

    def __init__(self, int horizon, sizes, shares, angles):
        self.outputs, self.horizon, self.sizes = len(sizes), horizon, np.array(sizes, float)
        self.goals, self.wanted, self.floors, self.ceilings = np.zeros((4, horizon, self.outputs))
        self.shares, self.tolerances = np.array(shares, float), np.zeros(self.outputs)
        self.speeds, self.margins = np.full(self.outputs, INFINITY), np.ones(self.outputs)
        self.fences, self.ground = np.tile([[-INFINITY], [INFINITY]], (2, 1, self.outputs))
        for i in angles:
            self.wraps[i] = True

    cdef void aim(self, const double* y) noexcept:
        """For a plan whose first step has these outputs."""
        cdef double largest = 1
        cdef int i
        self.swinging = False
        for i in range(self.outputs):
            self.weights[i] = 1 / self.sizes[i] ** 2
            largest += self.shares[i] * self.weights[i] * self.aim_output(i, y[i]) ** 2
        for i in range(self.outputs):
            self.stiffness[i] = FENCE * largest / self.margins[i] ** 2
            if self.swinging and self.shares[i] < 1:
                self.lowest[i] += SWING_MARGINS * self.margins[i]
                self.highest[i] -= SWING_MARGINS * self.margins[i]

    cdef double aim_output(self, int i, double y) noexcept:
        """Returns the furthest that it is asked to go.

        The path closes in on the goals exponentially, as in Richalet's predictive functional control. An error of the
        model then shows before it can carry the output past its set-point.
        """
        cdef double goal, left = 0, lowest = INFINITY, highest = -INFINITY, reach
        cdef bint led = self.shares[i] >= 1
        cdef int k
        for k in range(self.horizon):
            goal = self.goals[k, i]
            if self.wraps[i]:
                goal = y + remainder(goal - y, 2 * M_PI)
                if led and k == 0 and fabs(goal - y) > FAR_ANGLE:
                    self.swinging, led = True, False
            else:
                goal = clamp(goal, self.ground[0, i], self.ground[1, i])
            if k == 0:
                left = self.way_left(i, goal - y) * led
            lowest, highest, reach = min(lowest, goal), max(highest, goal), (k + 1e-9) * self.speeds[i]
            self.floors[k, i], self.ceilings[k, i] = y - reach, y + reach
            self.wanted[k, i] = clamp(goal - left, y - reach, y + reach)
            left *= self.landing
        for k in range(self.horizon if led else 0):
            if y < highest - self.tolerances[i]:
                self.ceilings[k, i] = min(self.ceilings[k, i], highest)
            if y > lowest + self.tolerances[i]:
                self.floors[k, i] = max(self.floors[k, i], lowest)
        # A set-point may lie in a margin.
        self.lowest[i], self.highest[i] = self.fences[0, i], self.fences[1, i]
        if self.shares[i] >= 1:
            self.lowest[i] = min(self.lowest[i], lowest - self.tolerances[i] / 4)
            self.highest[i] = max(self.highest[i], highest + self.tolerances[i] / 4)
        return max(fabs(highest - y), fabs(lowest - y))

    cdef inline double way_left(self, int i, double error) noexcept:
        """The part of an error that is closed by degrees: that of a step, or of a large upset, until it has arrived."""
        cdef double noise = self.tolerances[i] / 2
        cdef double width = 4 * M_PI if self.wraps[i] else self.ground[1, i] - self.ground[0, i]
        cdef bint steady = self.goals[0, i] == self.goals[self.horizon - 1, i]
        cdef bint stepped = steady and fabs(self.goals[0, i] - self.foreseen[i]) > STEP * width
        if self.stepped[i] and self.goals[0, i] != self.goals[1, i]:  # that was the start of a ramp
            self.sides[i] = 0
        self.stepped[i] = stepped
        if stepped or fabs(error) > UPSET * width + 4 * noise:
            self.sides[i] = error
        if self.sides[i] * error <= 0 or fabs(error) < noise:
            self.sides[i] = 0
        self.foreseen[i] = self.goals[1, i] if steady else NAN  # nor is the end of a ramp a step
        return error - noise * noise / error if self.sides[i] else 0

    cdef inline double cost(self, int k, int i, double y, double* slope, double* curvature) noexcept:
        """With half of its slope, and half of its Gauss-Newton curvature."""
        cdef double weight = self.shares[i] * self.weights[i], error = y - self.wanted[k, i], total
        if self.wraps[i]:  # the chord, so that either way round will do
            total, slope[0] = weight * (2 - 2 * cos(error)), weight * sin(error)
        else:
            total, slope[0] = weight * error * error, weight * error
        curvature[0] = weight
        error = y - clamp(y, self.floors[k, i], self.ceilings[k, i])
        total += penalty(CORRIDOR * self.weights[i], error, slope, curvature)
        error = y - clamp(y, self.lowest[i], self.highest[i])
        return total + penalty(self.stiffness[i], error, slope, curvature)


cdef inline double penalty(double weight, double excess, double* slope, double* curvature) noexcept:
    if excess == 0:
        return 0
    slope[0] += weight * excess
    curvature[0] += weight
    return weight * excess * excess
