# Section 2.1: for each output, one hidden layer of sigmoids and a sigmoid output, trained by gradient descent.

# An output's range is mapped into the sigmoid's, clear of its ends.
cdef double LOWEST_TARGET = 0.1
cdef double TARGET_RANGE = 0.8


cdef inline double sigmoid(double value) noexcept nogil:
    return 1 / (1 + exp(-value))


cdef class NeuralNetwork(Bounded):
    cdef int hidden
    cdef double rate
    cdef double* weights  # for each output: `hidden` rows of `width`, then the output neuron's 1 + hidden
    cdef double* activity  # [1, the hidden neurons]
    cdef double* seen  # each output's least and greatest

    def __init__(self, int n_inputs, int n_outputs, bounds, int hidden, double learning_rate, random):
        Bounded.__init__(self, n_inputs, n_outputs, bounds)
        self.hidden, self.rate = hidden, learning_rate
        cdef Py_ssize_t k, count = <Py_ssize_t>n_outputs * (hidden * self.width + hidden + 1)
        self.weights = <double*>self.reserve(count)
        self.activity = <double*>self.reserve(1 + hidden)
        self.seen = <double*>self.reserve(2 * n_outputs)
        self.activity[0] = 1
        for k, weight in enumerate(random(count)):
            self.weights[k] = weight
        for k in range(n_outputs):
            self.seen[2 * k], self.seen[2 * k + 1] = INFINITY, -INFINITY

    cdef double* layers(self, int output) noexcept nogil:
        return self.weights + output * (self.hidden * self.width + self.hidden + 1)

    cdef double forward(self, const double* layers) noexcept nogil:
        cdef int unit
        for unit in range(self.hidden):
            self.activity[1 + unit] = sigmoid(dot(layers + unit * self.width, self.z, self.width))
        return sigmoid(dot(layers + self.hidden * self.width, self.activity, 1 + self.hidden))

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        cdef double low, high, target, guess, step, active
        cdef double* first
        cdef double* last
        cdef int output, unit
        self.see(x)
        for output in range(self.n_outputs):
            low = self.seen[2 * output] = min(self.seen[2 * output], y[output])
            high = self.seen[2 * output + 1] = max(self.seen[2 * output + 1], y[output])
            if low == high:
                continue
            first = self.layers(output)
            last, guess = first + self.hidden * self.width, self.forward(first)
            target = LOWEST_TARGET + TARGET_RANGE * (y[output] - low) / (high - low)
            step = 2 * self.rate * (target - guess) * guess * (1 - guess)
            for unit in range(self.hidden):
                active = self.activity[1 + unit]
                axpy(step * last[1 + unit] * active * (1 - active), self.z, first + unit * self.width, self.width)
            axpy(step, self.activity, last, 1 + self.hidden)

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        cdef double low, high, above
        cdef int output
        self.see(x)
        for output in range(self.n_outputs):
            low, high = self.seen[2 * output], self.seen[2 * output + 1]
            above = self.forward(self.layers(output)) - LOWEST_TARGET
            y[output] = low + (high - low) * above / TARGET_RANGE if low <= high else 0
