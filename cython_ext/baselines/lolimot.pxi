# Section 2.5: Nelles's local linear model tree (LOLIMOT), online. One tree for each output, all drawing on one pool of
# regions.

cdef struct Region:
    int output  # or -1 if the region is free
    int parent, first  # its children are first and first + 1; first is -1 in a leaf
    double mass, loss  # since it was made: what its parent is compared with
    double loss_since_halved  # since its children or background models were made: what those are compared with


cdef class LOLIMOT(LocalModels):
    cdef int capacity, max_models, stride
    cdef double k_improve, sharpness
    cdef Region* regions
    cdef double* boxes
    cdef double* distances
    cdef double* blocks  # of each region: its factor, then [mass, loss, factor] for both halves along each input

    def __init__(self, int n_inputs, int n_outputs, bounds, double k_improve, int max_models, double k_sigma):
        Bounded.__init__(self, n_inputs, n_outputs, bounds)
        self.k_improve, self.max_models, self.sharpness = k_improve, max_models, 1 / (k_sigma * k_sigma)
        self.capacity = 2 * max_models - n_outputs
        self.lay_out(self.capacity, 1)
        self.stride = self.size + 2 * n_inputs * (2 + self.size)
        self.blocks = <double*>self.reserve(<Py_ssize_t>self.capacity * self.stride)
        self.regions = <Region*>self.reserve(self.capacity, sizeof(Region))
        self.boxes = <double*>self.reserve(2 * self.capacity * n_inputs)
        self.distances = <double*>self.reserve(self.capacity)
        self.count[0] = n_outputs
        cdef int region
        for region in range(self.capacity):
            self.regions[region].output = region if region < n_outputs else -1
        for region in range(n_outputs):
            self.regions[region].parent = -1
            lay_grid(self.box(region), 1, n_inputs, 1)
            self.empty(self.factor(region))
            self.make_leaf(region)

    cdef double* factor(self, int region) noexcept nogil:
        return self.blocks + <Py_ssize_t>region * self.stride

    cdef double distance(self, int region) noexcept nogil:
        return self.sharpness * box_distance(self.box(region), self.z + 1, self.n_inputs)

    @cython.final
    cdef inline double* box(self, int region) noexcept nogil:
        return self.boxes + 2 * region * self.n_inputs

    @cython.final
    cdef inline double* half(self, int region, int axis, int side) noexcept nogil:
        return self.factor(region) + self.size + (2 * axis + side) * (2 + self.size)

    cdef void make_leaf(self, int region) noexcept nogil:
        cdef double* half
        cdef int k
        self.regions[region].first, self.regions[region].loss_since_halved = -1, 0
        for k in range(2 * self.n_inputs):
            half = self.half(region, k // 2, k % 2)
            half[0] = half[1] = 0
            self.empty(half + 2)

    cdef void learn(self, const double* x, const double* y) noexcept nogil:
        cdef Blend blend
        cdef double level
        cdef int output, region, active
        self.see(x)
        for output in range(self.n_outputs):
            start_blend(&blend)
            active = output
            for region in range(self.capacity):
                if self.regions[region].output == output:
                    self.distances[region] = self.distance(region)
                    if self.regions[region].first < 0 and admit(&blend, self.distances[region]) == 1:
                        active = region
            # Activations are normalised: along many inputs, the plain ones would be too faint to learn from.
            level = blend.nearest - 2 * log(blend.weight)
            for region in range(self.capacity):
                if self.regions[region].output == output and self.distances[region] - level < FARTHEST:
                    self.update(region, max(self.distances[region] - level, -FARTHEST), y + output)
            if not self.prune(self.regions[active].parent) and self.count[0] < self.max_models:
                self.split(active)

    cdef void update(self, int index, double distance, const double* y) noexcept nogil:
        """Let a region learn the sample; and if it is a leaf, the two halves that each input would cut it into."""
        cdef Region* region = self.regions + index
        cdef const double* box = self.box(index)
        cdef double* half
        cdef double offset, nearer, weight = exp(-distance / 2), loss = self.absorb(self.factor(index), y, weight)
        cdef int axis, side
        region.mass += weight
        region.loss += loss
        region.loss_since_halved += loss
        if region.first >= 0:
            return
        for axis in range(self.n_inputs):
            offset = (self.z[1 + axis] - box[axis]) / (box[self.n_inputs + axis] - box[axis])
            for side in range(2):
                nearer = distance + self.sharpness * ((2 * offset - side - 0.5) ** 2 - (offset - 0.5) ** 2)
                if nearer < FARTHEST:
                    half, weight = self.half(index, axis, side), exp(-nearer / 2)
                    half[0] += weight
                    half[1] += self.absorb(half + 2, y, weight)

    cdef void split(self, int region) noexcept nogil:
        """Halve a leaf along its best input, if that cuts its loss `k_improve` times."""
        cdef int axis, side, best = -1, first = self.n_outputs, d = self.n_inputs
        cdef double least = self.regions[region].loss_since_halved / self.k_improve
        cdef const double* below
        cdef const double* above
        for axis in range(d):
            below, above = self.half(region, axis, 0), self.half(region, axis, 1)
            if min(below[0], above[0]) >= self.width and below[1] + above[1] < least:
                best, least = axis, below[1] + above[1]
        if best < 0:
            return
        while self.regions[first].output >= 0:
            first += 2
        for side in range(2):
            self.regions[first + side] = Region(self.regions[region].output, region, -1, 0, 0, 0)
            memcpy(self.factor(first + side), self.half(region, best, side) + 2, self.size * sizeof(double))
            memcpy(self.box(first + side), self.box(region), 2 * d * sizeof(double))
            self.box(first + side)[best + d * (1 - side)] = (self.box(region)[best] + self.box(region)[d + best]) / 2
            self.make_leaf(first + side)
        self.regions[region].first, self.regions[region].loss_since_halved = first, 0
        self.count[0] += 1
        self.solved = False

    cdef bint prune(self, int region) noexcept nogil:
        """Join this region's two leaves again, if it does better than they do."""
        if region < 0:
            return False
        cdef Region* children = self.regions + self.regions[region].first
        if (
            children[0].first >= 0 or children[1].first >= 0 or min(children[0].mass, children[1].mass) < self.width
            or self.regions[region].loss_since_halved >= children[0].loss + children[1].loss
        ):
            return False
        children[0].output = children[1].output = -1
        self.make_leaf(region)
        self.count[0] -= 1
        return True

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        cdef Blend blend
        cdef double weight
        cdef int output, region
        if not self.solved:
            for region in range(self.capacity):
                factor_solve(self.factor(region), self.width, 1, self.solutions + region * self.width)
            self.solved = True
        self.see(x)
        for output in range(self.n_outputs):
            start_blend(&blend)
            for region in range(self.capacity):
                if self.regions[region].output == output and self.regions[region].first < 0:
                    weight = admit(&blend, self.distance(region))
                    blend.total += weight * dot(self.solutions + region * self.width, self.z, self.width)
            y[output] = blend.total / blend.weight
