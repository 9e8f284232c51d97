# Discerning by the error of one step (Holmstrom, Santiago and Lendaris, figure 1).
#
# The context is the parameters mapped to [-1, 1]. A sample is seen as: the states that matter, the inputs, the scaled
# differences D between the model's step and the rig's, and the context.

cdef enum:
    MOST_FEATURES = 4 * MOST

cdef double UTILITY = 0.15  # keeps its slope within the range of the critic's tanh


cdef struct View:
    double features[MOST_FEATURES]
    double utility_slope[MOST]  # by the context
    double difference_slope[MOST][MOST]  # of the features that are differences, by the context


cdef class ContextFollower(Estimator):
    """Moves the context after each sample. A subclass says how."""

    cdef FilterBank observer
    cdef int watched, compared, features
    cdef int watched_state[MOST]
    cdef int compared_state[MOST]
    cdef double offset[WIDEST]  # of the watched states, then the inputs
    cdef double scale[WIDEST]
    cdef double difference_scale[MOST]
    cdef bint logarithmic[MOST]
    cdef double middle[MOST]  # of each parameter's range or its logarithm
    cdef double half[MOST]
    cdef double context[MOST]
    cdef double previous[MOST]

    def __init__(self, plant, scaling, FilterBank observer):
        """`observer` is fed each sample too, and supplies the states that are not measured."""
        Estimator.__init__(self, plant)
        if observer is None and not set(plant.states) <= set(plant.measured):
            raise InputError(f'"{plant.name}" does not measure every state, so it needs an observer.')
        self.observer, self.watched, self.compared = observer, len(scaling.watched), len(scaling.compared)
        self.features = self.watched + self.inputs + self.compared + self.count
        states = list(plant.states)
        for i, name in enumerate(scaling.watched):
            self.watched_state[i] = states.index(name)
        for i, (low, high) in enumerate([*scaling.watched.values(), *scaling.inputs.values()]):
            self.offset[i], self.scale[i] = (low + high) / 2, 2 / (high - low)
        for i, (name, size) in enumerate(scaling.compared.items()):
            self.compared_state[i], self.difference_scale[i] = states.index(name), 1 / size
        for i, (name, (low, high)) in enumerate(plant.parameters.items()):
            self.logarithmic[i] = name in scaling.logarithmic
            if self.logarithmic[i]:
                low, high = log(low), log(high)
            self.middle[i], self.half[i] = (low + high) / 2, (high - low) / 2
        self.move(self.context, 0)

    def gap(self):
        """Samples were lost, or a new run starts. The parameters are kept."""
        self.filled = 0
        if self.observer is not None:
            self.observer.filled = 0

    cdef list regions(self):
        own = [region(self.context, sizeof(self.context)), region(self.previous, sizeof(self.previous))]
        return Estimator.regions(self) + own

    cdef int take(self, const double* y, const double* u) except -1:
        if self.observer is not None:
            self.observer.take(y, u)
        return Estimator.take(self, y, u)

    cdef int start(self, const double* y) except -1:
        cdef int i
        if self.observer is not None:
            memcpy(self.previous, self.observer.leader.mean, self.states * sizeof(double))
        for i in range(self.outputs):
            if self.measured[i] < self.states and (self.observer is None or not isnan(y[i])):
                self.previous[self.measured[i]] = y[i]
        return 0

    cdef int learn(self, const double* y, const double* u) except -1:
        cdef double before[MOST]
        memcpy(before, self.previous, self.states * sizeof(double))
        self.start(y)
        if all_finite(before, self.states) and all_finite(self.previous, self.states):
            self.follow(before, u, self.previous)
        return 0

    cdef int follow(self, const double* before, const double* u, const double* after) except -1:
        raise NotImplementedError

    cdef void move(self, const double* direction, double step) noexcept:
        """Move the context by `step` along a direction, and set the estimates from it."""
        cdef int j, n = self.states
        cdef double value
        for j in range(self.count):
            self.context[j] = clamp(self.context[j] + step * direction[j], -1, 1)
            value = self.middle[j] + self.half[j] * self.context[j]
            value = exp(value) if self.logarithmic[j] else value
            self.estimate[j] = clamp(value, self.dynamics.low[n + j], self.dynamics.high[n + j])

    cdef int look(self, const double* before, const double* u, const double* after, View* view,
                  bint with_slopes) except -1:
        """Fill `view` from one transition of the state, by the model's error at the present estimates."""
        cdef double predicted[MOST]
        cdef double slopes[MOST * WIDEST]
        cdef double scaled[MOST]
        cdef double power = 1, slope
        cdef double* feature = view.features
        cdef int i, j, state, n = self.states
        self.dynamics.step(before, u, self.estimate, predicted, slopes if with_slopes else NULL)
        for i in range(self.watched):
            state = self.watched_state[i]
            feature[i] = self.difference(state, before[state], self.offset[i]) * self.scale[i]
        for i in range(self.watched, self.watched + self.inputs):
            feature[i] = (u[i - self.watched] - self.offset[i]) * self.scale[i]
        feature += self.watched + self.inputs
        for i in range(self.compared):
            state = self.compared_state[i]
            scaled[i] = self.difference(state, predicted[state], after[state]) * self.difference_scale[i]
            scaled[i] = clamp(scaled[i], -1e100, 1e100)
            feature[i] = asinh(scaled[i])
            power += scaled[i] * scaled[i]
        memcpy(feature + self.compared, self.context, self.count * sizeof(double))
        if not with_slopes:
            return 0
        for j in range(self.count):
            view.utility_slope[j] = 0
            for i in range(self.compared):
                slope = slopes[self.compared_state[i] * (n + self.count) + n + j] * self.difference_scale[i]
                slope *= self.half[j] * (self.estimate[j] if self.logarithmic[j] else 1)
                view.difference_slope[j][i] = slope / sqrt(1 + scaled[i] * scaled[i])
                view.utility_slope[j] += 2 * UTILITY * scaled[i] * slope / power
        return 0

    def _follow_rows(self, before, U, after):
        """The parameters after each of some transitions of the whole state."""
        before, after = read_rows(before, self.states, "z"), read_rows(after, self.states, "z")
        U = read_rows(U, self.inputs, "u")
        cdef Py_ssize_t row, rows = same_length(before, U, after)
        cdef cnp.ndarray history = np.empty((rows, self.count))
        for row in range(rows):
            self.follow(data(before) + row * self.states, data(U) + row * self.inputs, data(after) + row * self.states)
            memcpy(data(history) + row * self.count, self.estimate, self.count * sizeof(double))
        return history


cdef class ContextDescent(ContextFollower):
    """The paper's baseline: after each sample, one step of gradient descent on the utility."""

    cdef double rate

    def __init__(self, plant, scaling, observer, double rate):
        ContextFollower.__init__(self, plant, scaling, observer)
        self.rate = rate

    cdef int follow(self, const double* before, const double* u, const double* after) except -1:
        cdef View view
        self.look(before, u, after, &view, True)
        if all_finite(view.utility_slope, self.count):
            self.move(view.utility_slope, -self.rate)
        return 0
