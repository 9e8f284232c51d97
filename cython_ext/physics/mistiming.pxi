# A real input acts a little later, or more gently, than the equations say. Without room for that, each step of the
# input would look like a change of the rig.

cdef double FIRST_LOG_MISTIMING = -5
cdef double LEAST_LOG_MISTIMING = -12
cdef double CLEAR_PUSH = 10  # a squared push, over the noise's variance, at which it counts by half
cdef double LARGEST_SQUARED_SURPRISE = 9
cdef double MISTIMING_RATE = 0.1
cdef double MISTIMING_DECAY = 0.7  # the mean squared surprise to one side, below which the variance shrinks
cdef double SIDE_RATE = 0.03


cdef struct Mistiming:
    double log_variance  # log of the variance of the share of `push` that fails to come
    double side  # negative if the rig lately does less than a push should, positive if more
    double push[MOST]  # what the input's latest change does to the state in a sample
    double usual[MOST]  # the input before that change
    bint has_usual


cdef int find_push(Mistiming* mistiming, Dynamics dynamics, const double* z, const double* u,
                   const double* p) except -1:
    """Fill `push`: the step under this input, less that under the recent ones."""
    cdef double unpushed[MOST]
    cdef int i
    if not mistiming.has_usual:
        memcpy(mistiming.usual, u, dynamics.inputs * sizeof(double))
        mistiming.has_usual = True
    dynamics.step(z, u, p, mistiming.push, NULL)
    dynamics.step(z, mistiming.usual, p, unpushed, NULL)
    axpy(-1, unpushed, mistiming.push, dynamics.states)
    for i in range(dynamics.inputs):
        mistiming.usual[i] += (u[i] - mistiming.usual[i]) / 2
    return 0


cdef void learn_timing(Mistiming* mistiming, double push, double noise, double surprise) noexcept nogil:
    """The variance grows while surprises keep to one side of the pushes that stand out from the noise."""
    cdef double weight = push * push / (push * push + CLEAR_PUSH * noise)
    cdef double along = copysign(min(surprise * surprise, LARGEST_SQUARED_SURPRISE), surprise * push)
    mistiming.log_variance += MISTIMING_RATE * weight * ((along if mistiming.side > 0 else -along) - MISTIMING_DECAY)
    mistiming.side += SIDE_RATE * weight * (along - mistiming.side)
    mistiming.log_variance = clamp(mistiming.log_variance, LEAST_LOG_MISTIMING, 1)
