# Iterative LQR with bounds on the commands (Tassa, Mansard and Todorov, "Control-limited differential dynamic
# programming"). An iteration is O(horizon width^3).
#
# A plan begins where the commands already sent have had their effect, so a delay costs nothing. Its state is the
# model's moving states and then `depth` rows of past commands, newest first. Commands count in shares of their spans.

cdef enum:
    LINE_SEARCHES = 6
    CORRECTED_STEPS = 24  # after which a plan keeps the last correction

cdef double SHORTER = 0.25  # each try of the line search, over the last
cdef double SETTLED = 1e-4  # of the cost: a smaller fall is not worth another iteration
cdef double DEAD = 0.2  # of a command's usual effect: the least that a plan assumes, so that it can cross a deadband


@cython.final
cdef class Plan(Memory):
    cdef double* inputs  # a row for each sample, from the oldest that still acts
    cdef double* states  # a row for each step
    cdef double* outputs
    cdef double* laws  # for each step and command: its feedback on each state, and then the change that is proposed
    cdef double cost


@cython.final
cdef class Optimizer(Memory):
    cdef readonly double[::1] low, high, slews  # by command, in its own unit
    cdef readonly double[::1] penalties  # on the square of a move
    cdef Adapted system
    cdef Objective objective
    cdef int horizon, now, delay, depth, size, width  # `size` states and then the commands make `width`
    cdef int[::1] columns  # for each tap, its place among those, or -1
    cdef const double[:, ::1] usual  # each command's effect on the moving states, by tap
    cdef double[MOST_SIGNALS] usual_sizes
    cdef Correction correction
    cdef int corrected  # the first step whose correction is still that of the last sample
    cdef double[MOST_SIGNALS] before  # the outputs in the step before it
    cdef double* pushes  # a row for each step, from the present
    cdef Plan trial
    cdef double* start  # the state in the first step
    cdef double* known  # the inputs up to the present
    cdef double* identity
    cdef double* point
    cdef double* carried
    cdef double* F  # the slopes of the next state, transposed: width by size
    cdef double* V  # the value's half Hessian; its last column is the half gradient
    cdef double* Q  # the same for a step, by state and command
    cdef double* product
    cdef double* tableau

    def __init__(self, Observer observer, Objective objective, usual, penalties):
        cdef Adapted system = observer.system
        cdef int i, j, n = system.moving, m = system.n_driven
        self.system, self.objective, self.usual = system, objective, usual
        self.horizon, self.now = objective.horizon, observer.now
        self.delay, self.depth = system.delay, max(system.reach - system.delay, 1)
        self.size = n + self.depth * m
        self.width, self.columns = self.size + m, np.full(system.n_taps, -1, np.intc)
        for i in range(system.n_taps):
            j, lag = system.commands[system.tap_inputs[i]], system.tap_lags[i] - self.delay
            if j >= 0:
                self.columns[i] = n + (lag - 1) * m + j if lag else self.size + j
                self.usual_sizes[j] += np.square(usual[:, i]).sum()
        self.low, self.high, self.penalties = np.zeros(m), np.zeros(m), np.array(penalties)
        self.slews, self.trial = np.full(m, INFINITY), self.new_plan()
        self.start, self.point = self.reserve(system.order), self.reserve(max(system.order, self.width))
        self.pushes = self.reserve((self.delay + self.horizon) * system.n_pushed)
        self.known = self.reserve(self.rows() * system.n_inputs)
        self.identity, self.carried = self.reserve(system.order * n), self.reserve(system.order * n)
        for i in range(n):
            self.identity[i * (n + 1)] = 1
        i = (self.width + 1) ** 2
        self.F, self.V, self.Q = self.reserve(i), self.reserve(i), self.reserve(i)
        self.product, self.tableau = self.reserve(i), self.reserve(i)

    cdef inline int rows(self) noexcept:
        return self.now + self.delay + self.horizon

    cdef Plan new_plan(self):
        cdef Plan plan = Plan()
        plan.inputs = plan.reserve(self.rows() * self.system.n_inputs)
        plan.states = plan.reserve(self.horizon * self.system.order)
        plan.outputs = plan.reserve(self.horizon * self.system.n_outputs)
        plan.laws = plan.reserve(self.horizon * self.system.n_driven * (self.size + 1))
        plan.cost = INFINITY
        return plan

    cdef inline double* command(self, Plan plan, int k, int j) noexcept:
        """In step k, which may be negative."""
        return plan.inputs + (self.now + k) * self.system.n_inputs + self.system.driven[j]

    cdef int set_out(self, Observer observer) except -1:
        """Carries the observer's state through the delay. Inputs that are only measured stay as they are."""
        cdef int k, nu = self.system.n_inputs
        cdef double[MOST_SIGNALS] y
        memcpy(self.known, observer.recent, (self.now + 1) * nu * sizeof(double))
        for k in range(self.now + 1, self.rows()):
            memcpy(self.known + k * nu, self.known + self.now * nu, nu * sizeof(double))
        memcpy(self.start, observer.kalman.x, self.system.order * sizeof(double))
        self.correction, self.corrected = observer.correction, -self.delay
        memcpy(self.before, observer.filtered_before, sizeof(self.before))
        for k in range(self.delay):
            self.system.take_taps(self.known, 0, self.now + k)
            self.system.read_unscaled(self.start, y, NO_SLOPES)
            self.push(k - self.delay, y)
            self.system.advance(self.start, NO_SLOPES)
        self.system.take_taps(self.known, 0, self.now + self.delay)
        self.system.read_unscaled(self.start, y, NO_SLOPES)
        self.objective.aim(y)
        return 0

    cdef inline void push(self, int k, const double* y) noexcept:
        """Readies the correction of step k. It is taken along a sample's first path, and stays while that improves."""
        cdef int count = self.system.n_pushed
        cdef double* pushes = self.pushes + (self.delay + k) * count
        if y and self.correction is not None and self.corrected == k:
            if k < CORRECTED_STEPS:
                self.correction.predict(y, self.before, pushes)
                memcpy(self.before, y, self.system.n_outputs * sizeof(double))
            else:
                memcpy(pushes, pushes - count, count * sizeof(double))
            self.corrected += 1
        memcpy(self.system.pushes, pushes, count * sizeof(double))

    cdef void hold(self, Plan plan) noexcept:
        """A plan in which nothing moves, about which a first law can be found even if the rig is unstable."""
        cdef int k, n = self.system.order
        memcpy(plan.inputs, self.known, self.rows() * self.system.n_inputs * sizeof(double))
        memset(plan.laws, 0, self.horizon * self.system.n_driven * (self.size + 1) * sizeof(double))
        for k in range(self.horizon):
            memcpy(plan.states + k * n, self.start, n * sizeof(double))

    cdef void shift(self, Plan plan) noexcept:
        """One sample on. The last step stays as it was."""
        cdef int nu = self.system.n_inputs, n = self.system.order, law = self.system.n_driven * (self.size + 1)
        memmove(plan.inputs, plan.inputs + nu, (self.now + self.horizon - 1) * nu * sizeof(double))
        memmove(plan.states, plan.states + n, (self.horizon - 1) * n * sizeof(double))
        memmove(plan.laws, plan.laws + law, (self.horizon - 1) * law * sizeof(double))

    cdef int improve(self, Plan plan, int iterations) except -1:
        """Follows the plan's laws from the present state, and then improves on that."""
        cdef double before, step
        plan.cost = INFINITY
        self.roll_out(plan, 0)
        for _ in range(iterations if isfinite(plan.cost) else 0):
            before, step = plan.cost, 1
            self.find_laws(plan)
            for _ in range(LINE_SEARCHES):
                if self.roll_out(plan, step):
                    break
                step *= SHORTER
            if plan.cost > (1 - SETTLED) * before:
                break
        return 0

    cdef bint roll_out(self, Plan plan, double step) except -1:
        """Runs the laws with this share of their proposed changes, and keeps the result if it costs less."""
        cdef Adapted system = self.system
        cdef Plan trial = self.trial
        cdef int i, k, n = system.order, ny = system.n_outputs
        cdef double cost = 0, slope, curvature
        cdef double* x = trial.states
        memcpy(trial.inputs, self.known, self.rows() * system.n_inputs * sizeof(double))
        memcpy(x, self.start, n * sizeof(double))
        for k in range(self.horizon):
            cost += self.apply_law(plan, k, step)
            system.take_taps(trial.inputs, 0, self.now + self.delay + k)
            system.read_unscaled(x, trial.outputs + k * ny, NO_SLOPES)
            for i in range(ny):
                cost += self.objective.cost(k, i, trial.outputs[k * ny + i], &slope, &curvature)
            if not cost < plan.cost:
                return False
            if k + 1 < self.horizon:
                memcpy(x + n, x, n * sizeof(double))
                x += n
                self.push(k, trial.outputs + k * ny)
                system.advance(x, NO_SLOPES)
        plan.cost = cost
        plan.inputs, trial.inputs = trial.inputs, plan.inputs  # all plans' memory lives as long as the planner
        plan.states, trial.states = trial.states, plan.states
        plan.outputs, trial.outputs = trial.outputs, plan.outputs
        return True

    cdef inline double apply_law(self, Plan plan, int k, double step) noexcept:
        """Sets the trial's commands in one step, and returns the cost of their moves."""
        cdef Adapted system = self.system
        cdef int i, j, m = system.n_driven, n = system.moving
        cdef double* away = self.point
        cdef const double* law
        cdef double value, last, cost = 0
        for i in range(n):
            away[i] = self.trial.states[k * system.order + i] - plan.states[k * system.order + i]
        for i in range(self.depth):
            for j in range(m):
                value = self.command(self.trial, k - 1 - i, j)[0] - self.command(plan, k - 1 - i, j)[0]
                away[n + i * m + j] = value / system.spans[j]
        away[self.size] = step
        for j in range(m):
            law, last = plan.laws + (k * m + j) * (self.size + 1), self.command(self.trial, k - 1, j)[0]
            value = self.command(plan, k, j)[0] + system.spans[j] * dot(law, away, self.size + 1)
            value = clamp(clamp(value, last - self.slews[j], last + self.slews[j]), self.low[j], self.high[j])
            self.command(self.trial, k, j)[0] = value
            cost += self.penalties[j] * ((value - last) / system.spans[j]) ** 2
        return cost

    cdef int find_laws(self, Plan plan) except -1:
        """The backward pass: Riccati's recursion along the plan."""
        cdef int k
        memset(self.V, 0, self.size * (self.size + 1) * sizeof(double))
        for k in range(self.horizon - 1, -1, -1):
            self.system.take_taps(plan.inputs, 0, self.now + self.delay + k)
            self.push(k, NULL)
            self.linearize(plan.states + k * self.system.order)
            self.look_ahead()
            self.add_outputs(k, plan.states + k * self.system.order)
            self.add_moves(plan, k)
            self.choose_law(plan, k)
            self.look_back(plan.laws + k * self.system.n_driven * (self.size + 1))
        return 0

    cdef inline int linearize(self, const double* x) except -1:
        cdef Adapted system = self.system
        cdef int i, j, tap, n = system.moving, m = system.n_driven, size = self.size, taps = system.n_taps
        cdef double[MOST_SIGNALS] effects
        cdef double lent
        memcpy(self.point, x, system.order * sizeof(double))
        system.advance(self.point, ALL_SLOPES)
        system.inner.carry(self.identity, self.carried, n)
        memset(self.F, 0, self.width * size * sizeof(double))
        for i in range(n):
            for j in range(n):
                self.F[j * size + i] = self.carried[i * n + j]
        for j in range(m):
            effects[j], self.F[(size + j) * size + n + j] = 0, 1
        for i in range(n, size - m):
            self.F[i * size + i + m] = 1
        for tap in range(taps):
            for i in range(n if self.columns[tap] >= 0 else 0):
                effects[system.commands[system.tap_inputs[tap]]] += system.B[i * taps + tap] ** 2
        for tap in range(taps):
            j = system.commands[system.tap_inputs[tap]]
            if j >= 0:
                lent = DEAD * system.gains[j]
                lent *= effects[j] < lent * lent * self.usual_sizes[j]
                for i in range(n):
                    self.F[self.columns[tap] * size + i] = system.spans[j] * (
                        lent * self.usual[i, tap] if lent else system.B[i * taps + tap]
                    )
        return 0

    cdef inline void look_ahead(self) noexcept:
        """Q = F V F', and its gradient."""
        cdef int i, j, size = self.size, width = self.width
        self.system.multiply(1, self.F, self.V, False, self.product, width, size, size + 1)
        for i in range(width):
            for j in range(i + 1):
                self.Q[i * (width + 1) + j] = dot(self.product + i * (size + 1), self.F + j * size, size)
                self.Q[j * (width + 1) + i] = self.Q[i * (width + 1) + j]
            self.Q[i * (width + 1) + width] = self.product[i * (size + 1) + size]

    cdef inline void add_outputs(self, int k, const double* x) noexcept:
        cdef Adapted system = self.system
        cdef int i, j, width = self.width
        cdef double[MOST_SIGNALS] y
        cdef double* row = self.point
        cdef double slope, curvature
        system.read_unscaled(x, y, ALL_SLOPES)
        for i in range(system.n_outputs):
            self.objective.cost(k, i, y[i], &slope, &curvature)
            memset(row, 0, width * sizeof(double))
            axpy(system.y_scale[i], system.C + i * system.order, row, system.moving)
            for j in range(system.n_taps):
                if self.columns[j] >= 0:
                    row[self.columns[j]] = system.y_scale[i] * system.D[i * system.n_taps + j]
                    row[self.columns[j]] *= system.spans[system.commands[system.tap_inputs[j]]]
            for j in range(width):
                if row[j] != 0:
                    axpy(curvature * row[j], row, self.Q + j * (width + 1), width)
                    self.Q[j * (width + 1) + width] += slope * row[j]

    cdef inline void add_moves(self, Plan plan, int k) noexcept:
        cdef int j, new, old, stride = self.width + 1
        cdef double weight, move
        for j in range(self.system.n_driven):
            new, old, weight = self.size + j, self.system.moving + j, self.penalties[j]
            move = (self.command(plan, k, j)[0] - self.command(plan, k - 1, j)[0]) / self.system.spans[j]
            self.Q[new * stride + new] += weight
            self.Q[old * stride + old] += weight
            self.Q[new * stride + old] -= weight
            self.Q[old * stride + new] -= weight
            self.Q[new * stride + self.width] += weight * move
            self.Q[old * stride + self.width] -= weight * move

    cdef inline void choose_law(self, Plan plan, int k) noexcept:
        """An active-set method: solve, fix the command that is furthest out of bounds at its bound, and solve again."""
        cdef int j, worst, m = self.system.n_driven, size = self.size
        cdef double* laws = plan.laws + k * m * (size + 1)
        cdef double now, last, wish, slewed, allowed, furthest, change = 0
        cdef bint[MOST_SIGNALS] fixed
        cdef bint follows = False
        memset(fixed, 0, sizeof(fixed))
        for _ in range(m):
            self.solve_free(laws, fixed)
            worst, furthest = -1, 0
            for j in range(m):
                now, last = self.command(plan, k, j)[0], self.command(plan, k - 1, j)[0]
                wish = now + self.system.spans[j] * laws[j * (size + 1) + size]
                slewed = clamp(wish, last - self.slews[j], last + self.slews[j])
                allowed = clamp(slewed, self.low[j], self.high[j])
                if not fixed[j] and fabs(wish - allowed) > furthest * self.system.spans[j]:
                    worst, furthest = j, fabs(wish - allowed) / self.system.spans[j]
                    change, follows = (allowed - now) / self.system.spans[j], allowed == slewed
            if worst < 0:
                return
            fixed[worst] = True
            memset(laws + worst * (size + 1), 0, size * sizeof(double))
            laws[worst * (size + 1) + size] = change
            laws[worst * (size + 1) + self.system.moving + worst] = follows  # at its slew limit it follows the last

    cdef inline void solve_free(self, double* laws, const bint* fixed) noexcept:
        """Gauss-Jordan elimination, in which a fixed command's equation is its law."""
        cdef int i, j, m = self.system.n_driven, size = self.size, stride = m + size + 1
        cdef const double* q
        cdef double* row
        for j in range(m):
            row, q = self.tableau + j * stride, self.Q + (size + j) * (self.width + 1)
            for i in range(m):
                row[i] = i == j if fixed[j] else q[size + i]
            for i in range(size):
                row[m + i] = laws[j * (size + 1) + i] if fixed[j] else -q[i]
            row[m + size] = laws[j * (size + 1) + size] if fixed[j] else -q[self.width]
        for j in range(m):
            row = self.tableau + j * stride
            for i in range(m):
                if i != j:
                    axpy(-self.tableau[i * stride + j] / row[j], row, self.tableau + i * stride, stride)
        for j in range(m):
            row = self.tableau + j * stride
            for i in range(size + 1):
                laws[j * (size + 1) + i] = row[m + i] / row[j]

    cdef inline void look_back(self, const double* laws) noexcept:
        """The value of a state under these laws, which at a bound are not the unconstrained best."""
        cdef int i, j, m = self.system.n_driven, size = self.size, stride = self.width + 1
        cdef double* row
        for i in range(self.width):
            row = self.product + i * (size + 1)
            memcpy(row, self.Q + i * stride, size * sizeof(double))
            row[size] = self.Q[i * stride + self.width]
            for j in range(m):
                axpy(self.Q[i * stride + size + j], laws + j * (size + 1), row, size + 1)
        memcpy(self.V, self.product, size * (size + 1) * sizeof(double))
        for j in range(m):
            row = self.product + (size + j) * (size + 1)
            for i in range(size):
                axpy(laws[j * (size + 1) + i], row, self.V + i * (size + 1), size + 1)
        for i in range(size):
            for j in range(i):
                self.V[j * (size + 1) + i] = self.V[i * (size + 1) + j]
