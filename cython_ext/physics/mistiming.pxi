# A real input acts a little later, or more gently, than the equations say. Without room for that, each step of the
# input would look like a change of the rig.

cdef struct Mistiming:
    double doubt  # log of the variance of the share of `push` that fails to come
    double side  # negative if the rig lately does less than a push should, positive if more
    double push[MOST]  # what the input's latest change does to the state in a sample
    double usual[MOST]  # the input before that change
    bint has_usual


cdef int feel_input(Mistiming* mistiming, Dynamics dynamics, const double* z, const double* u,
                    const double* p) except -1:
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


cdef void judge_timing(Mistiming* mistiming, double push, double noise, double surprise) noexcept nogil:
    """The doubt grows while surprises keep to one side of the pushes that stand out from the noise."""
    cdef double weight = push * push / (push * push + 10 * noise)
    cdef double along = copysign(min(surprise * surprise, 9), surprise * push)
    mistiming.doubt += 0.1 * weight * ((along if mistiming.side > 0 else -along) - 0.7)
    mistiming.side += 0.03 * weight * (along - mistiming.side)
    mistiming.doubt = clamp(mistiming.doubt, -12, 1)
