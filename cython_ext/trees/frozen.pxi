# A forest's prediction, and a snapshot that holds nothing else.

cdef double MARGIN = 0.05  # leaves are used this far beyond the range seen, as a share of it
# The most that a stored forest may have:
cdef int MOST_OUTPUTS = 1024
cdef int MOST_TREES = 64  # for each output
cdef int MOST_NODE_BYTES = 1 << 27

NODE = np.dtype([("axis", "<i4"), ("next", "<i4"), ("cut", "<f8")])
FORMAT = 1


cdef inline void expand(double* features, int n_inputs, int width) noexcept nogil:
    """[1, inputs] are in place; append the inputs' products if the leaves are quadratic."""
    cdef int i, j, at = 1 + n_inputs
    if at < width:
        for i in range(1, 1 + n_inputs):
            for j in range(i, 1 + n_inputs):
                features[at] = features[i] * features[j]
                at += 1


cdef void evaluate(const Predictor* forest, const double* x, double* y) noexcept nogil:
    """The trees' mean at the nearest point of the range seen, continued from there along the global slope."""
    cdef double[MOST_INPUTS + 1] features, beyond
    cdef int axis, output, tree, leaf, d = forest.n_inputs
    cdef double margin, low, high, value, line
    cdef bint outside = False
    features[0] = 1
    for axis in range(d):
        margin = MARGIN * (forest.high[axis] - forest.low[axis])
        features[1 + axis] = clamp(x[axis] - forest.origin[axis], forest.low[axis] - margin, forest.high[axis] + margin)
        beyond[axis] = x[axis] - forest.origin[axis] - features[1 + axis]
        outside |= beyond[axis] != 0
    expand(features, d, forest.width)
    for output in range(forest.n_outputs):
        margin = MARGIN * (forest.high[d + output] - forest.low[d + output])
        low, high = forest.low[d + output] - margin, forest.high[d + output] + margin
        y[output] = 0
        for tree in range(output * forest.trees, (output + 1) * forest.trees):
            leaf = forest.nodes[leaf_at(forest.nodes, forest.roots[tree], x)].next
            value = dot(forest.weights + leaf * forest.width, features, forest.width)
            if not low <= value <= high:
                # The inputs' range has holes. There a leaf may leave the outputs' range only as far as the line does.
                line = dot(forest.lines + tree * (d + 1), features, d + 1)
                value = clamp(value, min(low, line), max(high, line))
            if outside:
                value += dot(forest.lines + tree * (d + 1) + 1, beyond, d)
            y[output] += forest.shares[tree] * value
        y[output] += forest.origin[d + output]


cdef dict compact(const Predictor* forest, int leaves):
    """The stored form: the nodes in use, breadth first from the roots, so that children follow their parents."""
    cdef int d = forest.n_inputs, trees = forest.trees * forest.n_outputs, both = d + forest.n_outputs
    cdef cnp.ndarray nodes = np.empty(2 * leaves - trees, NODE), weights = np.empty((leaves, forest.width))
    cdef Node* kept = <Node*>cnp.PyArray_DATA(nodes)
    cdef int node, end = trees, row = 0
    for node in range(trees):
        kept[node] = forest.nodes[forest.roots[node]]
    for node in range(2 * leaves - trees):
        if kept[node].axis < 0:
            memcpy(
                cnp.PyArray_GETPTR1(weights, row),
                forest.weights + kept[node].next * forest.width,
                forest.width * sizeof(double),
            )
            kept[node].next, row = row, row + 1
        else:
            memcpy(kept + end, forest.nodes + kept[node].next, 2 * sizeof(Node))
            kept[node].next, end = end, end + 2
    return {
        "format": FORMAT, "inputs": d, "outputs": forest.n_outputs, "trees": forest.trees, "width": forest.width,
        "nodes": nodes.tobytes(),
        "weights": weights.tobytes(),
        "shares": as_bytes(forest.shares, trees),
        "lines": as_bytes(forest.lines, trees * (d + 1)),
        "origin": as_bytes(forest.origin, both),
        "low": as_bytes(forest.low, both),
        "high": as_bytes(forest.high, both),
    }


cdef bytes as_bytes(const double* values, Py_ssize_t count):
    return (<const char*>values)[:count * sizeof(double)]


cdef require(bint holds, str fault):
    if not holds:
        raise InputError(f"the stored trees are damaged: {fault}")


cdef int stored_count(dict stored, str key, int most) except -1:
    value = stored.get(key)
    require(type(value) is int and 1 <= value <= most, f"{key} is not from 1 to {most}")
    return value


@cython.final
cdef class FrozenForest:
    """An immutable forest, from the dict of integers and bytes that `to_dict` gives. Anything else is refused."""

    def __cinit__(self, stored):
        require(type(stored) is dict and stored.get("format") == FORMAT, "their format is not known")
        cdef int d = stored_count(stored, "inputs", MOST_INPUTS), m = stored_count(stored, "outputs", MOST_OUTPUTS)
        cdef int each = stored_count(stored, "trees", MOST_TREES)
        cdef int width = stored_count(stored, "width", MOST_INPUTS + 1)
        require(width == d + 1 or width == triangle_size(d + 1), "their leaves are neither linear nor quadratic")
        self.n_inputs, self.n_outputs, self._arrays = d, m, {}
        self.predictor.n_inputs, self.predictor.n_outputs = d, m
        self.predictor.trees, self.predictor.width = each, width
        self.load_nodes(stored.get("nodes"), m * each)
        self.predictor.weights = self.load(stored, "weights", <Py_ssize_t>self.n_models * width)
        self.predictor.shares = self.load(stored, "shares", m * each)
        self.predictor.lines = self.load(stored, "lines", m * each * (d + 1))
        self.predictor.origin = self.load(stored, "origin", d + m)
        self.predictor.low = self.load(stored, "low", d + m)
        self.predictor.high = self.load(stored, "high", d + m)
        require((self._arrays["low"] <= self._arrays["high"]).all(), "a range is upside down")

    cdef load_nodes(self, data, int trees):
        """Check that the stored nodes form so many trees, breadth first, and keep them."""
        whole = type(data) is bytes and len(data) % sizeof(Node) == 0
        require(whole and len(data) < MOST_NODE_BYTES, "nodes is cut short")
        nodes = self._arrays["nodes"] = np.frombuffer(data, NODE).copy()
        self._roots = np.arange(trees, dtype=np.int32)
        inner = np.flatnonzero(nodes["axis"] >= 0)
        first, rows = nodes["next"][inner], nodes["next"][nodes["axis"] < 0]
        require(
            len(rows) == len(inner) + trees
            and np.array_equal(rows, np.arange(len(rows)))
            and np.array_equal(first, trees + 2 * np.arange(len(inner)))
            and (first > inner).all(),
            "the nodes do not form trees",
        )
        require(nodes["axis"].max() < self.n_inputs and np.isfinite(nodes["cut"]).all(), "a split is impossible")
        self.n_models = len(rows)
        self.predictor.nodes = <Node*>cnp.PyArray_DATA(nodes)
        self.predictor.roots = <int32_t*>cnp.PyArray_DATA(self._roots)

    cdef double* load(self, dict stored, str key, Py_ssize_t count) except NULL:
        data = stored.get(key)
        require(type(data) is bytes and len(data) == 8 * count, f"{key} has the wrong length")
        values = self._arrays[key] = np.frombuffer(data).copy()
        require(np.isfinite(values).all(), f"{key} is not finite")
        return <double*>cnp.PyArray_DATA(values)

    cdef void predict(self, const double* x, double* y) noexcept nogil:
        evaluate(&self.predictor, x, y)

    def predict_many(self, X):
        cdef cnp.ndarray inputs = read_rows(X, self.n_inputs, "X"), outputs = np.empty((len(inputs), self.n_outputs))
        cdef Py_ssize_t k
        for k in range(len(inputs)):
            self.predict(<double*>cnp.PyArray_GETPTR1(inputs, k), <double*>cnp.PyArray_GETPTR1(outputs, k))
        return outputs

    def boxes(self, int output=0):
        """The leaves of an output's first tree, within the range seen: lows and highs, each (leaves, n_inputs)."""
        if not 0 <= output < self.n_outputs:
            raise InputError(f"output must be from 0 to {self.n_outputs - 1}, not {output}")
        cdef Node node
        seen = self._arrays["origin"] + np.array([self._arrays["low"], self._arrays["high"]])
        found, waiting = [], [(output * self.predictor.trees, seen[:, :self.n_inputs])]
        while waiting:
            index, box = waiting.pop()
            node = self.predictor.nodes[index]
            if node.axis < 0:
                found.append(box)
                continue
            for side in 1, 0:
                part = box.copy()
                part[1 - side, node.axis] = clamp(node.cut, box[0, node.axis], box[1, node.axis])
                waiting.append((node.next + side, part))
        return tuple(np.stack(found, axis=1))

    def scaled(self, double factor):
        """The forest whose predictions are this one's times a factor."""
        origin = self._arrays["origin"].copy()
        origin[self.n_inputs:] *= factor
        shares = factor * self._arrays["shares"]
        return FrozenForest(self.to_dict() | {"shares": shares.tobytes(), "origin": origin.tobytes()})

    def to_dict(self):
        return compact(&self.predictor, self.n_models)

    def __reduce__(self):
        return FrozenForest, (self.to_dict(),)
