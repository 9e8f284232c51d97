# Section 2.4: Schaal and Atkeson's receptive field weighted regression. The outputs share the fields.
#
# A field's Gaussian has the metric D = M'M, with M upper triangular. M descends the field's leave-one-out error plus
# penalty * sum(D^2) / n_inputs, and each entry's learning rate descends it too (incremental delta-bar-delta).

cdef double GENERATE_BELOW = 0.2  # the strongest activation, below which a sample gets a field of its own
cdef double PRUNE_ABOVE = 0.9  # the second strongest, above which one of the two fields goes
cdef double FIRST_FORGETTING = 0.999
cdef double LAST_FORGETTING = 0.9999
cdef double ANNEALING = 1e-5
cdef double SETTLING = 100  # samples in a field before its shape may change
cdef double NEIGHBOUR_ABOVE = 0.1  # of GENERATE_BELOW: a field that is this active lends a new one its shape
cdef double MOST_LEVERAGE = 0.9  # of a sample that may change a shape
cdef double LARGEST_STEP = 0.1  # of a log rate, and of M over its largest entry
cdef double LARGEST_LOG_RATE = 10


cdef struct Field:
    double forgetting
    double samples
    double loo, fitted  # discounted, weighted sums of squared errors before and after each update
    # Its arrays follow it.


cdef struct Arrays:
    double* centre
    double* root  # M
    double* log_rates
    double* traces  # how M has answered to each rate
    double* error_memory  # the sum of w x e' / (1 - h)
    double* spread_memory  # the sum of w^2 e'e x x' / (1 - h)


cdef class RFWR(LocalModels):
    cdef int max_models, stride
    cdef double metric, penalty, rate
    cdef double* blocks
    cdef double* offset  # z - centre
    cdef double* turned  # M offset
    cdef double* gain  # P z
    cdef double* square  # D

    def __init__(
        self, int n_inputs, int n_outputs, bounds, double metric, double penalty, double learning_rate, int max_models
    ):
        Bounded.__init__(self, n_inputs, n_outputs, bounds)
        self.metric, self.penalty, self.rate, self.max_models = metric, penalty, learning_rate, max_models
        self.lay_out(max_models, n_outputs)
        self.stride = self.size + sizeof(Field) // sizeof(double) + n_inputs * (1 + 3 * n_inputs)
        self.stride += self.width * (n_outputs + self.width)
        self.blocks = <double*>self.reserve(<Py_ssize_t>max_models * self.stride)
        self.offset, self.turned = <double*>self.reserve(n_inputs), <double*>self.reserve(n_inputs)
        self.gain, self.square = <double*>self.reserve(self.width), <double*>self.reserve(n_inputs * n_inputs)

    cdef double* factor(self, int model) noexcept nogil:
        return self.blocks + <Py_ssize_t>model * self.stride

    @cython.final
    cdef inline Field* field(self, int model) noexcept nogil:
        return <Field*>(self.blocks + <Py_ssize_t>model * self.stride + self.size)

    @cython.final
    cdef inline Arrays arrays(self, int model) noexcept nogil:
        cdef Arrays arrays
        cdef int square = self.n_inputs * self.n_inputs
        arrays.centre = <double*>(self.field(model) + 1)
        arrays.root = arrays.centre + self.n_inputs
        arrays.log_rates, arrays.traces = arrays.root + square, arrays.root + 2 * square
        arrays.error_memory = arrays.root + 3 * square
        arrays.spread_memory = arrays.error_memory + self.n_outputs * self.width
        return arrays

    cdef double distance(self, int model) noexcept nogil:
        cdef Arrays arrays = self.arrays(model)
        cdef int k, d = self.n_inputs
        cdef double distance = 0
        for k in range(d - 1, -1, -1):
            self.offset[k] = self.z[1 + k] - arrays.centre[k]
            self.turned[k] = dot(arrays.root + k * d + k, self.offset + k, d - k)
            distance += self.turned[k] * self.turned[k]
        return distance

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        cdef double weight, strongest = 0, second = 0
        cdef int model, first = -1, runner_up = -1
        self.see(x)
        for model in range(self.count[0]):
            weight = self.distance(model)
            if not weight < FARTHEST:
                continue
            weight = exp(-weight / 2)
            self.update(model, y, weight)
            if weight > strongest:
                second, runner_up, strongest, first = strongest, first, weight, model
            elif weight > second:
                second, runner_up = weight, model
        if strongest < GENERATE_BELOW and self.count[0] < self.max_models:
            self.generate(y, first if strongest > NEIGHBOUR_ABOVE * GENERATE_BELOW else -1)
        elif second > PRUNE_ABOVE:
            # The authors drop the narrower one, but then a field that has grown without limit devours the rest.
            self.count[0] -= 1
            model = first if self.mean_error(first) > self.mean_error(runner_up) else runner_up
            if model != self.count[0]:
                memcpy(self.factor(model), self.factor(self.count[0]), self.stride * sizeof(double))

    cdef double mean_error(self, int model) noexcept nogil:
        return self.field(model).loo / self.factor(model)[0]

    cdef void generate(self, const double* y, int neighbour) noexcept nogil:
        """A field at the sample, with the shape and rates of its neighbour if it has one."""
        cdef int k, d = self.n_inputs, model = self.count[0]
        cdef Arrays arrays = self.arrays(model)
        self.count[0] += 1
        memset(self.factor(model), 0, self.stride * sizeof(double))
        self.empty(self.factor(model))
        self.field(model).forgetting = FIRST_FORGETTING
        memcpy(arrays.centre, self.z + 1, d * sizeof(double))
        for k in range(d * d):
            arrays.root[k] = sqrt(self.metric) if k % (d + 1) == 0 else 0
            arrays.log_rates[k] = log(self.rate)
        if neighbour >= 0:
            memcpy(arrays.root, self.arrays(neighbour).root, 2 * d * d * sizeof(double))
        self.absorb(self.factor(model), y, 1)

    cdef void update(self, int model, const double* y, double weight) noexcept nogil:
        """Weighted RLS with forgetting, then a step of the metric once the regression can be trusted."""
        cdef Field* field = self.field(model)
        cdef double* factor = self.factor(model)
        cdef const double* errors = self.sample + self.width
        cdef double leverage, squared
        cdef int k, at
        for k in range(self.width):
            at = triangle_at(self.width + self.targets, k, k)
            factor[at] = max(field.forgetting * factor[at], RIDGE)
        self.absorb(factor, y, weight)
        self.divide(factor)
        leverage, squared = weight * dot(self.z, self.gain, self.width), dot(errors, errors, self.targets)
        field.samples += 1
        field.loo = field.forgetting * field.loo + weight * squared
        field.fitted = field.forgetting * field.fitted + weight * squared * (1 - leverage) ** 2
        if field.samples > SETTLING and leverage < MOST_LEVERAGE and field.loo > 0 and self.rate > 0:
            self.reshape(model, weight, leverage, squared)
        field.forgetting += ANNEALING * (LAST_FORGETTING - field.forgetting)

    cdef void divide(self, const double* factor) noexcept nogil:
        """gain = P z, where P is the inverse of the factor's U'DU."""
        cdef const double* row
        cdef int k, p = self.width
        memcpy(self.gain, self.z, p * sizeof(double))
        for k in range(p):
            axpy(-self.gain[k], factor + triangle_at(p + self.targets, k, k) + 1, self.gain + k + 1, p - 1 - k)
        for k in range(p - 1, -1, -1):
            row = factor + triangle_at(p + self.targets, k, k)
            self.gain[k] = self.gain[k] / row[0] - dot(row + 1, self.gain + k + 1, p - 1 - k)

    cdef void reshape(self, int model, double weight, double leverage, double squared) noexcept nogil:
        """Estimate how the leave-one-out error answers to this sample's weight, and remember the sample."""
        cdef Field* field = self.field(model)
        cdef Arrays arrays = self.arrays(model)
        cdef const double* errors = self.sample + self.width
        cdef double mass = self.factor(model)[0], through_errors = 0, through_spread = 0, slope, second_slope
        cdef double trust = (field.fitted / field.loo) ** 4  # near 0 while the regression is still settling
        cdef int k, p = self.width
        for k in range(self.targets):
            through_errors += (1 - leverage) * errors[k] * dot(self.gain, arrays.error_memory + k * p, p)
        for k in range(p):
            through_spread += self.gain[k] * dot(self.gain, arrays.spread_memory + k * p, p)
        slope = (squared - field.loo / mass - 2 * through_errors - 2 * through_spread) / mass
        second_slope = 2 * leverage / weight * (2 * through_errors + squared * (1 - leverage) ** 2)
        second_slope = (second_slope + 2 * (2 * through_errors - squared + field.loo / mass) / mass) / mass
        self.descend(arrays, weight, weight / mass, slope / self.targets, second_slope / self.targets, trust)
        for k in range(p * (self.targets + p)):
            arrays.error_memory[k] *= field.forgetting
        trust *= weight / (1 - leverage)
        for k in range(self.targets):
            axpy(trust * errors[k], self.z, arrays.error_memory + k * p, p)
        for k in range(p):
            axpy(trust * weight * squared * self.z[k], self.z, arrays.spread_memory + k * p, p)

    cdef void descend(
        self, Arrays arrays, double weight, double share, double slope, double second_slope, double trust
    ) noexcept nogil:
        """One step of M and of its rates, given the error's first and second derivatives in the weight."""
        cdef int row, column, at, d = self.n_inputs
        cdef double* root = arrays.root
        cdef double largest = 0, penalty = share * self.penalty / d, length, by_entry, gradient, curvature, rate, step
        memset(self.square, 0, d * d * sizeof(double))
        for row in range(d):
            for column in range(row, d):
                largest = max(largest, fabs(root[row * d + column]))
                axpy(root[row * d + column], root + row * d + row, self.square + column * d + row, d - row)
        for row in range(d):
            memcpy(self.gain, root + row * d, d * sizeof(double))  # the row before its step
            length = dot(self.gain, self.gain, d)
            for column in range(row, d):
                at, by_entry = row * d + column, -self.turned[row] * self.offset[column]
                gradient = weight * by_entry * slope
                gradient += 4 * penalty * dot(self.gain + row, self.square + column * d + row, d - row)
                curvature = slope * (by_entry * by_entry - self.offset[column] ** 2)
                curvature = weight * (curvature + weight * by_entry * by_entry * second_slope)
                curvature += 4 * penalty * (self.square[column * d + column] + length + root[at] * root[at])
                step = clamp(self.rate * trust * gradient * arrays.traces[at], -LARGEST_STEP, LARGEST_STEP)
                arrays.log_rates[at] = clamp(arrays.log_rates[at] - step, -LARGEST_LOG_RATE, LARGEST_LOG_RATE)
                rate = trust * exp(arrays.log_rates[at])
                step = clamp(rate * gradient, -LARGEST_STEP * largest, LARGEST_STEP * largest)
                arrays.traces[at] = clamp(arrays.traces[at] * max(0.0, 1 - rate * curvature) - step, -largest, largest)
                root[at] = clamp(root[at] - step, -FAR, FAR)
