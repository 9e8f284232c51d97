# The paper's context discerning network, an actor, and its training with a critic by dual heuristic programming
# (Holmstrom, Santiago and Lendaris, "On-Line System Identification Using Context Discernment", sections V to VII).
#
# Weights are flat: a row of `hidden` for the biases and for each feature, then for each output a bias and `hidden`.

cdef enum:
    MOST_HIDDEN = 6 * MOST

cdef double STRIDE = 0.47  # of the context, for an actor's output of 1
cdef double DISCOUNT = 0.1

# Adam's decay rates, and 1 less each.
cdef double BETA_1 = 0.9, MEAN_RATE = 0.1
cdef double BETA_2 = 0.999, POWER_RATE = 0.001
cdef double FADED = 1e-20  # a power of a decay rate that counts as 0, before it becomes subnormal


cdef struct NetworkShape:
    int features, hidden, outputs

cdef struct Activity:
    double hidden[MOST_HIDDEN]
    double outputs[MOST]


cdef inline double fast_tanh(double x) noexcept nogil:
    """tanh, to 1e-16 absolute, at half the library's cost."""
    return 1 - 2 / (exp(min(2 * x, 80)) + 1)


cdef void forward(NetworkShape shape, const double* weights, const double* features,
                  Activity* activity) noexcept nogil:
    cdef int i
    memcpy(activity.hidden, weights, shape.hidden * sizeof(double))
    for i in range(shape.features):
        axpy(features[i], weights + (i + 1) * shape.hidden, activity.hidden, shape.hidden)
    for i in range(shape.hidden):
        activity.hidden[i] = fast_tanh(activity.hidden[i])
    weights += (shape.features + 1) * shape.hidden
    for i in range(shape.outputs):
        activity.outputs[i] = fast_tanh(weights[0] + dot(weights + 1, activity.hidden, shape.hidden))
        weights += shape.hidden + 1


cdef void backward(NetworkShape shape, const double* weights, const double* features, const Activity* activity,
                   const double* error, double* gradient) noexcept nogil:
    """Backpropagation: the gradient of error . outputs by the weights. It begins with the hidden units' errors."""
    cdef int i, j, at = (shape.features + 1) * shape.hidden
    memset(gradient, 0, (at + shape.outputs * (shape.hidden + 1)) * sizeof(double))
    for i in range(shape.outputs):
        gradient[at] = error[i] * (1 - activity.outputs[i] * activity.outputs[i])
        axpy(gradient[at], activity.hidden, gradient + at + 1, shape.hidden)
        axpy(gradient[at], weights + at + 1, gradient, shape.hidden)
        at += shape.hidden + 1
    for j in range(shape.hidden):
        gradient[j] *= 1 - activity.hidden[j] * activity.hidden[j]
    for i in range(shape.features):
        axpy(features[i], gradient, gradient + (i + 1) * shape.hidden, shape.hidden)


cdef class Actor(ContextFollower):
    """Moves the context by the output of a network with one hidden layer."""
    cdef NetworkShape shape
    cdef int size
    cdef cnp.ndarray weights

    def __init__(self, plant, scaling, observer, int hidden, weights):
        ContextFollower.__init__(self, plant, scaling, observer)
        if not 0 < hidden <= MOST_HIDDEN:
            raise InputError(f"a network must have 1 to {MOST_HIDDEN} hidden units, not {hidden}.")
        self.shape = NetworkShape(self.features, hidden, self.count)
        self.size = (self.features + 1) * hidden + self.count * (hidden + 1)
        self.weights = np.empty(self.size)
        read_vector(weights, data(self.weights), self.size, "the network's weights")

    cdef int follow(self, const double* before, const double* u, const double* after) except -1:
        cdef View view
        cdef Activity activity
        self.look(before, u, after, &view, False)
        forward(self.shape, data(self.weights), view.features, &activity)
        self.move(activity.outputs, STRIDE)
        return 0


cdef class Trainer(Actor):
    """An actor that learns beside a critic. It is shown transitions, and never the parameters that made them."""

    cdef cnp.ndarray critic, moments, gradient
    cdef double first_decay, second_decay

    def __init__(self, plant, scaling, int hidden, actor, critic):
        Actor.__init__(self, plant, scaling, None, hidden, actor)
        self.critic, self.gradient = np.empty(self.size), np.empty(self.size)
        self.moments = np.zeros((2, 2 * self.size))  # Adam's, for the actor and for the critic
        read_vector(critic, data(self.critic), self.size, "the critic's weights")
        self.first_decay = self.second_decay = 1

    @property
    def actor(self):
        return self.weights.copy()

    def learn_epochs(self, before, U, after, int steps, double first_rate, double last_rate):
        """Learns from these transitions, of which each `steps` share their parameters. The rate falls linearly."""
        before, after = read_rows(before, self.states, "z"), read_rows(after, self.states, "z")
        U = read_rows(U, self.inputs, "u")
        cdef Py_ssize_t row, rows = same_length(before, U, after)
        cdef View views[2]
        cdef View* view
        cdef Activity action
        for row in range(rows):
            view = &views[row % 2]
            self.look(data(before) + row * self.states, data(U) + row * self.inputs, data(after) + row * self.states,
                      view, True)
            if row % steps:
                self.improve(&views[1 - row % 2], &action, view, first_rate + (last_rate - first_rate) * row / rows)
            forward(self.shape, data(self.weights), view.features, &action)
            self.move(action.outputs, STRIDE)

    cdef void improve(self, const View* now, const Activity* action, const View* then, double rate) noexcept:
        """The paper's equations 4 and 5. `action` was taken on seeing `now`, and led to `then`."""
        cdef Activity present, future
        cdef double error[MOST]
        cdef double future_gradient[WIDEST]  # of the future cost, through the actor, by its differences and context
        cdef double target
        cdef double* gradient = data(self.gradient)
        cdef int i, j, hidden = self.shape.hidden, first = self.watched + self.inputs
        self.first_decay = BETA_1 * self.first_decay if self.first_decay > FADED else 0
        self.second_decay = BETA_2 * self.second_decay if self.second_decay > FADED else 0
        forward(self.shape, data(self.critic), now.features, &present)
        forward(self.shape, data(self.critic), then.features, &future)
        for j in range(self.count):
            error[j] = STRIDE * future.outputs[j]
        backward(self.shape, data(self.weights), now.features, action, error, gradient)
        for i in range(self.compared + self.count):
            future_gradient[i] = dot(gradient, data(self.weights) + (first + i + 1) * hidden, hidden)
        self.adam(data(self.weights), data(self.moments), rate)
        for j in range(self.count):
            target = future.outputs[j] + future_gradient[self.compared + j]
            target += dot(future_gradient, now.difference_slope[j], self.compared)
            error[j] = present.outputs[j] - clamp(now.utility_slope[j] + DISCOUNT * target, -1, 1)
        backward(self.shape, data(self.critic), now.features, &present, error, gradient)
        self.adam(data(self.critic), data(self.moments) + 2 * self.size, rate)

    cdef void adam(self, double* weights, double* mean, double rate) noexcept:
        cdef const double* gradient = data(self.gradient)
        cdef double* power = mean + self.size
        cdef double step = rate * sqrt(1 - self.second_decay) / (1 - self.first_decay)
        cdef int i
        for i in range(self.size):
            mean[i] += MEAN_RATE * (gradient[i] + 1e-100 - mean[i])  # the tiny terms keep subnormal numbers out
            power[i] += POWER_RATE * (gradient[i] * gradient[i] + 1e-16 - power[i])
            weights[i] -= step * mean[i] / sqrt(power[i])
