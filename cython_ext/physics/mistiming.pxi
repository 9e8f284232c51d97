# A real input acts a little later, or more gently, than the equations say. Without room for that, each step of the
# input would look like a change of the rig.

cdef struct Mistiming:
    double doubt  # log of the variance of the share of `push` that fails to come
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


cdef void judge_timing(Mistiming* mistiming, int state, double noise, double surprise) noexcept nogil:
    """The doubt grows while surprises come with pushes that stand out from the noise, and fades otherwise."""
    cdef double square = mistiming.push[state] ** 2
    mistiming.doubt += 0.1 * square / (square + 10 * noise) * (min(surprise * surprise, 9) - 1.8)
    mistiming.doubt = clamp(mistiming.doubt, -12, 1)
