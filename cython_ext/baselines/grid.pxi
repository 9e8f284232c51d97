# Local linear models under normalised Gaussians, and the two methods that fix those on a grid (sections 2.2, 2.3).

cdef double RIDGE = 1e-3  # what RLS starts from: the inverse of its initial covariance
cdef double FAINTEST = 1e-3  # a local model skips a sample whose activation is lower
cdef double FARTHEST = -2 * log(FAINTEST)  # the same, as a squared distance


cdef class LocalModels(Bounded):
    """Weighted least-squares problems, each a factor with `targets` targets, and the solutions of `capacity`."""

    cdef int targets, size
    cdef int* count
    cdef double* solutions
    cdef double* sample
    cdef double* no_magnitude
    cdef bint solved

    cdef void lay_out(self, Py_ssize_t capacity, int targets) except *:
        self.targets, self.size = targets, factor_size(self.width, targets)
        self.count = <int*>self.reserve(1)
        self.solutions = <double*>self.reserve(capacity * targets * self.width)
        self.sample = <double*>self.reserve(self.width + targets)
        self.no_magnitude = <double*>self.reserve(self.width)

    @property
    def n_models(self):
        """The local models in use."""
        return self.count[0]

    def __setstate__(self, state):
        Learner.__setstate__(self, state)
        self.solved = False

    @cython.final
    cdef void empty(self, double* factor) noexcept nogil:
        """No samples, and a ridge on the slopes only, so that it does not matter where the origin is."""
        cdef int k
        memset(factor, 0, self.size * sizeof(double))
        for k in range(1, self.width):
            factor[triangle_at(self.width + self.targets, k, k)] = RIDGE

    @cython.final
    cdef double absorb(self, double* factor, const double* y, double weight) noexcept nogil:
        """One step of weighted RLS. Returns what it adds to the loss; the errors before it end `sample`."""
        cdef double* errors = self.sample + self.width
        memcpy(self.sample, self.z, self.width * sizeof(double))
        memcpy(errors, y, self.targets * sizeof(double))
        self.solved = False
        weight = factor_update(factor, self.width, self.targets, self.sample, weight, self.no_magnitude)
        return weight * dot(errors, errors, self.targets)

    # The default model is one of `count` with all the outputs as targets.

    cdef double* factor(self, int model) noexcept nogil:
        return NULL

    cdef double distance(self, int model) noexcept nogil:
        """From z to the model's centre, squared, in deviations of its Gaussian."""
        return 0

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        cdef Blend blend
        cdef double weight
        cdef int model, output, each = self.targets * self.width
        if not self.solved:
            for model in range(self.count[0]):
                factor_solve(self.factor(model), self.width, self.targets, self.solutions + model * each)
            self.solved = True
        self.see(x)
        start_blend(&blend)
        memset(y, 0, self.n_outputs * sizeof(double))
        for model in range(self.count[0]):
            weight = admit(&blend, self.distance(model))
            if weight > 0:
                for output in range(self.n_outputs):
                    y[output] += weight / blend.weight * (
                        dot(self.solutions + model * each + output * self.width, self.z, self.width) - y[output]
                    )


cdef void lay_grid(double* boxes, int cells, int n_inputs, int grid) noexcept:
    cdef int cell, axis, rest
    for cell in range(cells):
        rest = cell
        for axis in range(n_inputs):
            boxes[axis] = 2.0 * (rest % grid) / grid - 1
            boxes[n_inputs + axis] = boxes[axis] + 2.0 / grid
            rest //= grid
        boxes += 2 * n_inputs


cdef class NLWL(LocalModels):
    """Normalised locally weighted learning: each local model is fitted alone, by weighted RLS."""
    cdef double sharpness
    cdef double* boxes
    cdef double* factors

    def __init__(self, int n_inputs, int n_outputs, bounds, int grid, double k_sigma):
        Bounded.__init__(self, n_inputs, n_outputs, bounds)
        cdef Py_ssize_t model, cells = <object>grid ** <object>n_inputs
        self.lay_out(cells, n_outputs)
        self.count[0], self.sharpness = cells, 1 / (k_sigma * k_sigma)
        self.boxes = <double*>self.reserve(2 * cells * n_inputs)
        self.factors = <double*>self.reserve(cells * self.size)
        lay_grid(self.boxes, cells, n_inputs, grid)
        for model in range(cells):
            self.empty(self.factor(model))

    cdef double* factor(self, int model) noexcept nogil:
        return self.factors + model * self.size

    cdef double distance(self, int model) noexcept nogil:
        return self.sharpness * box_distance(self.boxes + 2 * model * self.n_inputs, self.z + 1, self.n_inputs)

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        cdef double distance
        cdef int model
        self.see(x)
        for model in range(self.count[0]):
            distance = self.distance(model)
            if distance < FARTHEST:
                self.absorb(self.factor(model), y, exp(-distance / 2))


cdef class NRBF(Bounded):
    """A normalised radial basis function network: one least-squares problem over all the local models' parameters."""

    cdef readonly int n_models
    cdef int regressors
    cdef double sharpness
    cdef double* boxes
    cdef double* factor
    cdef double* sample
    cdef double* magnitude
    cdef double* solution
    cdef bint solved

    def __init__(self, int n_inputs, int n_outputs, bounds, int grid, double k_sigma):
        Bounded.__init__(self, n_inputs, n_outputs, bounds)
        self.n_models, self.sharpness = <object>grid ** <object>n_inputs, 1 / (k_sigma * k_sigma)
        cdef int k, regressors = self.n_models * self.width
        self.regressors = regressors
        self.factor = <double*>self.reserve(factor_size(regressors, n_outputs))
        self.boxes = <double*>self.reserve(2 * self.n_models * n_inputs)
        self.sample = <double*>self.reserve(regressors + n_outputs)
        self.magnitude = <double*>self.reserve(regressors)
        self.solution = <double*>self.reserve(regressors * n_outputs)
        lay_grid(self.boxes, self.n_models, n_inputs, grid)
        for k in range(regressors):
            self.factor[triangle_at(regressors + n_outputs, k, k)], self.magnitude[k] = RIDGE, 1

    def __setstate__(self, state):
        Learner.__setstate__(self, state)
        self.solved = False

    cdef void expand(self, const double* x) noexcept nogil:
        """The regressors: for each model, its normalised activation times [1, the inputs from its centre]."""
        cdef int model, axis, d = self.n_inputs
        cdef const double* box
        cdef double* part
        cdef bint near
        cdef Blend blend
        self.see(x)
        start_blend(&blend)
        for model in range(self.n_models):
            self.sample[model * self.width] = self.sharpness * box_distance(self.boxes + 2 * model * d, self.z + 1, d)
            admit(&blend, self.sample[model * self.width])
        for model in range(self.n_models):
            box, part = self.boxes + 2 * model * d, self.sample + model * self.width
            near = part[0] < blend.nearest + <int>NEGLIGIBLE_DISTANCE
            part[0] = exp((blend.nearest - part[0]) / 2) / blend.weight if near else 0
            for axis in range(d):
                part[1 + axis] = part[0] * (self.z[1 + axis] - (box[axis] + box[d + axis]) / 2)

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        self.expand(x)
        memcpy(self.sample + self.regressors, y, self.n_outputs * sizeof(double))
        factor_update(self.factor, self.regressors, self.n_outputs, self.sample, 1, self.magnitude)
        self.solved = False

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        cdef int output
        if not self.solved:
            factor_solve(self.factor, self.regressors, self.n_outputs, self.solution)
            self.solved = True
        self.expand(x)
        for output in range(self.n_outputs):
            y[output] = dot(self.solution + output * self.regressors, self.sample, self.regressors)
