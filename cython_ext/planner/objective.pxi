# The cost of a plan's outputs, with constraints as quadratic penalties. For each output in each step:
#
#     weight (y - reference)^2  +  the same, much stiffer, outside a corridor  +  stiffer still beyond a soft limit
#
# The soft limits keep a range. The corridor keeps a rate limit, and keeps a step from overshooting.

cdef double CORRIDOR_WEIGHT = 30  # times an output's weight
cdef double LIMIT_WEIGHT = 2  # at the end of its margin, a step costs this many times the largest error of the plan
cdef double LEAST_STEP = 0.01  # of the trust region: a smaller jump of a set-point is not smoothed
cdef double LEAST_UPSET = 0.04  # the same for an error
cdef double SWING_MARGINS = 1.3  # further margins during a swing-up, when the model is young and the cart is quick
cdef double FAR_ANGLE = 0.5  # radians from its set-point: beyond this, an angle may have to swing past it


@cython.final
cdef class Objective:
    """Its owner writes into the arrays. All are by output, and in the outputs' own units."""

    cdef readonly double[:, ::1] setpoints  # (horizon, outputs)
    cdef readonly double[::1] scales  # an error of this size costs 1
    cdef readonly double[::1] tracking  # the share of that cost which counts: 1 for an output with a set-point
    cdef readonly double[::1] tolerances  # an error within this is not a step
    cdef readonly double[::1] rate_limits  # the largest change in one step
    cdef readonly double[:, ::1] soft_limits, trust_region  # rows low and high. Set-points are clamped to the latter
    cdef readonly double[::1] margins  # between a soft limit and the end of its range
    cdef public double reference_decay  # the share of a step's error that the reference has left after each sample
    cdef double[:, ::1] reference  # (horizon, outputs)
    cdef double[:, ::1] floors, ceilings  # the corridor, likewise
    cdef double[MOST_SIGNALS] weights
    cdef double[MOST_SIGNALS] lowest, highest, stiffness  # the soft limits of this plan, and their weights
    cdef double[MOST_SIGNALS] next_setpoints  # as the last plan had them; NaN on a ramp
    cdef double[MOST_SIGNALS] sides  # the sign of an error that is being smoothed, or 0
    cdef bint[MOST_SIGNALS] wraps
    cdef int outputs, horizon
    cdef bint[MOST_SIGNALS] stepped  # the set-point did so in the last sample
    cdef bint swinging_up  # an angle is far from its set-point

    def __init__(self, int horizon, scales, tracking, angles):
        self.outputs, self.horizon, self.scales = len(scales), horizon, np.array(scales, float)
        self.setpoints, self.reference, self.floors, self.ceilings = np.zeros((4, horizon, self.outputs))
        self.tracking, self.tolerances = np.array(tracking, float), np.zeros(self.outputs)
        self.rate_limits, self.margins = np.full(self.outputs, INFINITY), np.ones(self.outputs)
        self.soft_limits, self.trust_region = np.tile([[-INFINITY], [INFINITY]], (2, 1, self.outputs))
        for i in angles:
            self.wraps[i] = True

    cdef void set_reference(self, const double* y) noexcept:
        """Sets the reference, the corridor and the soft limits, for a plan whose first step has these outputs."""
        cdef double largest = 1
        cdef int i
        self.swinging_up = False
        for i in range(self.outputs):
            self.weights[i] = 1 / self.scales[i] ** 2
            largest += self.tracking[i] * self.weights[i] * self.set_output_reference(i, y[i]) ** 2
        for i in range(self.outputs):
            self.stiffness[i] = LIMIT_WEIGHT * largest / self.margins[i] ** 2
            if self.swinging_up and self.tracking[i] < 1:
                self.lowest[i] += SWING_MARGINS * self.margins[i]
                self.highest[i] -= SWING_MARGINS * self.margins[i]

    cdef double set_output_reference(self, int i, double y) noexcept:
        """Returns the furthest that this output is asked to go.

        The reference closes in on the set-points exponentially, as in Richalet's predictive functional control. An
        error of the model then shows before it can carry the output past its set-point.
        """
        cdef double setpoint, left = 0, lowest = INFINITY, highest = -INFINITY, reach
        cdef bint tracked = self.tracking[i] >= 1
        cdef int k
        for k in range(self.horizon):
            setpoint = self.setpoints[k, i]
            if self.wraps[i]:
                setpoint = y + remainder(setpoint - y, 2 * M_PI)
                if tracked and k == 0 and fabs(setpoint - y) > FAR_ANGLE:
                    self.swinging_up, tracked = True, False
            else:
                setpoint = clamp(setpoint, self.trust_region[0, i], self.trust_region[1, i])
            if k == 0:
                left = self.smoothed_error(i, setpoint - y) * tracked
            lowest, highest, reach = min(lowest, setpoint), max(highest, setpoint), (k + 1e-9) * self.rate_limits[i]
            self.floors[k, i], self.ceilings[k, i] = y - reach, y + reach
            self.reference[k, i] = clamp(setpoint - left, y - reach, y + reach)
            left *= self.reference_decay
        for k in range(self.horizon if tracked else 0):
            if y < highest - self.tolerances[i]:
                self.ceilings[k, i] = min(self.ceilings[k, i], highest)
            if y > lowest + self.tolerances[i]:
                self.floors[k, i] = max(self.floors[k, i], lowest)
        # A soft limit gives way to a set-point that lies in its margin.
        self.lowest[i], self.highest[i] = self.soft_limits[0, i], self.soft_limits[1, i]
        if self.tracking[i] >= 1:
            self.lowest[i] = min(self.lowest[i], lowest - self.tolerances[i] / 4)
            self.highest[i] = max(self.highest[i], highest + self.tolerances[i] / 4)
        return max(fabs(highest - y), fabs(lowest - y))

    cdef inline double smoothed_error(self, int i, double error) noexcept:
        """The part of an error that is closed by degrees: that of a step, or of a large upset, until it has arrived."""
        cdef double noise = self.tolerances[i] / 2
        cdef double width = 4 * M_PI if self.wraps[i] else self.trust_region[1, i] - self.trust_region[0, i]
        cdef bint steady = self.setpoints[0, i] == self.setpoints[self.horizon - 1, i]
        cdef bint stepped = steady and fabs(self.setpoints[0, i] - self.next_setpoints[i]) > LEAST_STEP * width
        if self.stepped[i] and self.setpoints[0, i] != self.setpoints[1, i]:  # that was the start of a ramp
            self.sides[i] = 0
        self.stepped[i] = stepped
        if stepped or fabs(error) > LEAST_UPSET * width + 4 * noise:
            self.sides[i] = error
        if self.sides[i] * error <= 0 or fabs(error) < noise:
            self.sides[i] = 0
        self.next_setpoints[i] = self.setpoints[1, i] if steady else NAN  # nor is the end of a ramp a step
        return error - noise * noise / error if self.sides[i] else 0

    cdef inline double cost(self, int k, int i, double y, double* gradient, double* hessian) noexcept:
        """The cost of output i at `y` in step k. It also sets half of the gradient and of the Gauss-Newton Hessian."""
        cdef double weight = self.tracking[i] * self.weights[i], error = y - self.reference[k, i], total
        if self.wraps[i]:  # the chord, so that either way round will do
            total, gradient[0] = weight * (2 - 2 * cos(error)), weight * sin(error)
        else:
            total, gradient[0] = weight * error * error, weight * error
        hessian[0] = weight
        error = y - clamp(y, self.floors[k, i], self.ceilings[k, i])
        total += penalty(CORRIDOR_WEIGHT * self.weights[i], error, gradient, hessian)
        error = y - clamp(y, self.lowest[i], self.highest[i])
        return total + penalty(self.stiffness[i], error, gradient, hessian)


cdef inline double penalty(double weight, double excess, double* gradient, double* hessian) noexcept:
    """Returns weight excess^2, and adds its half derivatives."""
    if excess == 0:
        return 0
    gradient[0] += weight * excess
    hessian[0] += weight
    return weight * excess * excess
