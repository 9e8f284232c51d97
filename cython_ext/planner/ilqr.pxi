# Iterative LQR (iLQR) with bounds on the commands (Tassa, Mansard and Todorov, "Control-limited differential dynamic
# programming"). An iteration is O(horizon width^3).
#
# A plan begins where the commands already sent have had their effect, so a delay costs nothing. Its state is the
# model's dynamic states and then `depth` rows of past commands, newest first. Commands count in shares of their spans.
# Its cost is the Objective, and a penalty on the square of each move of a command.

cdef enum:
    LINE_SEARCHES = 6  # tries in a backtracking line search
    CORRECTED_STEPS = 24  # after which a plan keeps the last correction

cdef double BACKTRACK = 0.25  # each try of the line search, over the last
cdef double CONVERGED = 1e-4  # of the cost: a smaller fall is not worth another iteration
cdef double LEAST_EFFECT = 0.2  # of a command's usual effect: the least that a plan assumes, to cross a deadband


@cython.final
cdef class Plan(Memory):
    cdef double* inputs  # a row for each sample, from the oldest that still acts
    cdef double* states  # a row for each step
    cdef double* outputs  # likewise
    cdef double* policy  # for each step and command: its feedback gain on each state, and then its feedforward step
    cdef double cost


@cython.final
cdef class Ilqr(Memory):
    cdef readonly double[::1] low, high, slews  # by command, in its own unit: its bounds, and its largest move
    cdef readonly double[::1] move_penalties  # on the square of a move
    cdef AugmentedModel system
    cdef Objective objective
    cdef int horizon, delay, depth
    cdef int now  # the row of the present in a plan's inputs
    cdef int size, width  # of the plan's state, and of that with the commands after it
    cdef int[::1] columns  # for each tap, its place in that width, or -1
    cdef const double[:, ::1] usual_slopes  # of the dynamic states by the taps, away from any deadband
    cdef double[MOST_SIGNALS] usual_sizes  # their squared norm, by command
    cdef Correction correction
    cdef int corrected  # the first step whose correction is still that of the last sample
    cdef double[MOST_SIGNALS] before  # the outputs in the step before it
    cdef double* corrections  # a row for each step, from the present
    cdef Plan trial
    cdef double* start  # the state in the first step
    cdef double* known  # the inputs up to the present
    cdef double* F  # the Jacobian of the next state, transposed: width by size
    cdef double* V  # the cost-to-go's half Hessian; its last column is the half gradient
    cdef double* Q  # the same for a step, by state and command
    # The rest is scratch space.
    cdef double* identity
    cdef double* point
    cdef double* carried
    cdef double* product
    cdef double* tableau

    def __init__(self, Observer observer, Objective objective, usual_slopes, move_penalties):
        cdef AugmentedModel system = observer.system
        cdef int i, j, n = system.n_dynamic, m = system.n_driven
        self.system, self.objective, self.usual_slopes = system, objective, usual_slopes
        self.horizon, self.now = objective.horizon, observer.now
        self.delay, self.depth = system.delay, max(system.last_lag - system.delay, 1)
        self.size = n + self.depth * m
        self.width, self.columns = self.size + m, np.full(system.n_taps, -1, np.intc)
        for i in range(system.n_taps):
            j, lag = system.commands[system.tap_inputs[i]], system.tap_lags[i] - self.delay
            if j >= 0:
                self.columns[i] = n + (lag - 1) * m + j if lag else self.size + j
                self.usual_sizes[j] += np.square(usual_slopes[:, i]).sum()
        self.low, self.high, self.move_penalties = np.zeros(m), np.zeros(m), np.array(move_penalties)
        self.slews, self.trial = np.full(m, INFINITY), self.new_plan()
        self.start, self.point = self.reserve(system.order), self.reserve(max(system.order, self.width))
        self.corrections = self.reserve((self.delay + self.horizon) * system.n_corrected)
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
        plan.policy = plan.reserve(self.horizon * self.system.n_driven * (self.size + 1))
        plan.cost = INFINITY
        return plan

    cdef inline double* command(self, Plan plan, int k, int j) noexcept:
        """Command j in step k, which may be negative."""
        return plan.inputs + (self.now + k) * self.system.n_inputs + self.system.driven[j]

    cdef int prepare(self, Observer observer) except -1:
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
            self.load_correction(k - self.delay, y)
            self.system.advance(self.start, NO_SLOPES)
        self.system.take_taps(self.known, 0, self.now + self.delay)
        self.system.read_unscaled(self.start, y, NO_SLOPES)
        self.objective.set_reference(y)
        return 0

    cdef inline void load_correction(self, int k, const double* y) noexcept:
        """Readies the correction of step k. It is predicted in a sample's first pass, and later ones reuse it."""
        cdef int count = self.system.n_corrected
        cdef double* corrections = self.corrections + (self.delay + k) * count
        if y and self.correction is not None and self.corrected == k:
            if k < CORRECTED_STEPS:
                self.correction.predict(y, self.before, corrections)
                memcpy(self.before, y, self.system.n_outputs * sizeof(double))
            else:
                memcpy(corrections, corrections - count, count * sizeof(double))
            self.corrected += 1
        memcpy(self.system.corrections, corrections, count * sizeof(double))

    cdef void hold(self, Plan plan) noexcept:
        """Makes a plan in which nothing moves. A first policy can be found about that even if the rig is unstable."""
        cdef int k, n = self.system.order
        memcpy(plan.inputs, self.known, self.rows() * self.system.n_inputs * sizeof(double))
        memset(plan.policy, 0, self.horizon * self.system.n_driven * (self.size + 1) * sizeof(double))
        for k in range(self.horizon):
            memcpy(plan.states + k * n, self.start, n * sizeof(double))

    cdef void shift(self, Plan plan) noexcept:
        """Moves the plan one sample on, as a warm start. The last step stays as it was."""
        cdef int nu = self.system.n_inputs, n = self.system.order, stride = self.system.n_driven * (self.size + 1)
        memmove(plan.inputs, plan.inputs + nu, (self.now + self.horizon - 1) * nu * sizeof(double))
        memmove(plan.states, plan.states + n, (self.horizon - 1) * n * sizeof(double))
        memmove(plan.policy, plan.policy + stride, (self.horizon - 1) * stride * sizeof(double))

    cdef int improve(self, Plan plan, int iterations) except -1:
        """Follows the plan's policy from the present state, and then improves on that."""
        cdef double before, step
        plan.cost = INFINITY
        self.forward_pass(plan, 0)
        for _ in range(iterations if isfinite(plan.cost) else 0):
            before, step = plan.cost, 1
            self.backward_pass(plan)
            for _ in range(LINE_SEARCHES):
                if self.forward_pass(plan, step):
                    break
                step *= BACKTRACK
            if plan.cost > (1 - CONVERGED) * before:
                break
        return 0

    cdef bint forward_pass(self, Plan plan, double step) except -1:
        """Runs the policy with this share of its feedforward steps. Keeps the result, and says so, if it costs less."""
        cdef AugmentedModel system = self.system
        cdef Plan trial = self.trial
        cdef int i, k, n = system.order, ny = system.n_outputs
        cdef double cost = 0, gradient, hessian
        cdef double* x = trial.states
        memcpy(trial.inputs, self.known, self.rows() * system.n_inputs * sizeof(double))
        memcpy(x, self.start, n * sizeof(double))
        for k in range(self.horizon):
            cost += self.apply_policy(plan, k, step)
            system.take_taps(trial.inputs, 0, self.now + self.delay + k)
            system.read_unscaled(x, trial.outputs + k * ny, NO_SLOPES)
            for i in range(ny):
                cost += self.objective.cost(k, i, trial.outputs[k * ny + i], &gradient, &hessian)
            if not cost < plan.cost:
                return False
            if k + 1 < self.horizon:
                memcpy(x + n, x, n * sizeof(double))
                x += n
                self.load_correction(k, trial.outputs + k * ny)
                system.advance(x, NO_SLOPES)
        plan.cost = cost
        plan.inputs, trial.inputs = trial.inputs, plan.inputs  # all plans' memory lives as long as the planner
        plan.states, trial.states = trial.states, plan.states
        plan.outputs, trial.outputs = trial.outputs, plan.outputs
        return True

    cdef inline double apply_policy(self, Plan plan, int k, double step) noexcept:
        """Sets the trial's commands in one step, and returns the cost of their moves."""
        cdef AugmentedModel system = self.system
        cdef int i, j, m = system.n_driven, n = system.n_dynamic
        cdef double* deviation = self.point
        cdef const double* gains
        cdef double value, last, cost = 0
        for i in range(n):
            deviation[i] = self.trial.states[k * system.order + i] - plan.states[k * system.order + i]
        for i in range(self.depth):
            for j in range(m):
                value = self.command(self.trial, k - 1 - i, j)[0] - self.command(plan, k - 1 - i, j)[0]
                deviation[n + i * m + j] = value / system.spans[j]
        deviation[self.size] = step
        for j in range(m):
            gains, last = plan.policy + (k * m + j) * (self.size + 1), self.command(self.trial, k - 1, j)[0]
            value = self.command(plan, k, j)[0] + system.spans[j] * dot(gains, deviation, self.size + 1)
            value = clamp(clamp(value, last - self.slews[j], last + self.slews[j]), self.low[j], self.high[j])
            self.command(self.trial, k, j)[0] = value
            cost += self.move_penalties[j] * ((value - last) / system.spans[j]) ** 2
        return cost

    cdef int backward_pass(self, Plan plan) except -1:
        """Finds the plan's policy, by Riccati's recursion along it."""
        cdef int k
        memset(self.V, 0, self.size * (self.size + 1) * sizeof(double))
        for k in range(self.horizon - 1, -1, -1):
            self.system.take_taps(plan.inputs, 0, self.now + self.delay + k)
            self.load_correction(k, NULL)
            self.linearize(plan.states + k * self.system.order)
            self.propagate_value()
            self.add_output_cost(k, plan.states + k * self.system.order)
            self.add_move_cost(plan, k)
            self.solve_box_qp(plan, k)
            self.update_value(plan.policy + k * self.system.n_driven * (self.size + 1))
        return 0

    cdef inline int linearize(self, const double* x) except -1:
        """Sets F at state `x`. A command with next to no effect there gets a share of its usual slopes instead."""
        cdef AugmentedModel system = self.system
        cdef int i, j, tap, n = system.n_dynamic, m = system.n_driven, size = self.size, taps = system.n_taps
        cdef double[MOST_SIGNALS] effects
        cdef double floor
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
                floor = LEAST_EFFECT * system.gains[j]
                floor *= effects[j] < floor * floor * self.usual_sizes[j]
                for i in range(n):
                    self.F[self.columns[tap] * size + i] = system.spans[j] * (
                        floor * self.usual_slopes[i, tap] if floor else system.B[i * taps + tap]
                    )
        return 0

    cdef inline void propagate_value(self) noexcept:
        """Sets Q to F V F', with its gradient."""
        cdef int i, j, size = self.size, width = self.width
        self.system.multiply(1, self.F, self.V, False, self.product, width, size, size + 1)
        for i in range(width):
            for j in range(i + 1):
                self.Q[i * (width + 1) + j] = dot(self.product + i * (size + 1), self.F + j * size, size)
                self.Q[j * (width + 1) + i] = self.Q[i * (width + 1) + j]
            self.Q[i * (width + 1) + width] = self.product[i * (size + 1) + size]

    cdef inline void add_output_cost(self, int k, const double* x) noexcept:
        cdef AugmentedModel system = self.system
        cdef int i, j, width = self.width
        cdef double[MOST_SIGNALS] y
        cdef double* row = self.point
        cdef double gradient, hessian
        system.read_unscaled(x, y, ALL_SLOPES)
        for i in range(system.n_outputs):
            self.objective.cost(k, i, y[i], &gradient, &hessian)
            memset(row, 0, width * sizeof(double))
            axpy(system.y_scale[i], system.C + i * system.order, row, system.n_dynamic)
            for j in range(system.n_taps):
                if self.columns[j] >= 0:
                    row[self.columns[j]] = system.y_scale[i] * system.D[i * system.n_taps + j]
                    row[self.columns[j]] *= system.spans[system.commands[system.tap_inputs[j]]]
            for j in range(width):
                if row[j] != 0:
                    axpy(hessian * row[j], row, self.Q + j * (width + 1), width)
                    self.Q[j * (width + 1) + width] += gradient * row[j]

    cdef inline void add_move_cost(self, Plan plan, int k) noexcept:
        cdef int j, new, old, stride = self.width + 1
        cdef double weight, move
        for j in range(self.system.n_driven):
            new, old, weight = self.size + j, self.system.n_dynamic + j, self.move_penalties[j]
            move = (self.command(plan, k, j)[0] - self.command(plan, k - 1, j)[0]) / self.system.spans[j]
            self.Q[new * stride + new] += weight
            self.Q[old * stride + old] += weight
            self.Q[new * stride + old] -= weight
            self.Q[old * stride + new] -= weight
            self.Q[new * stride + self.width] += weight * move
            self.Q[old * stride + self.width] -= weight * move

    cdef inline void solve_box_qp(self, Plan plan, int k) noexcept:
        """Step k's policy, by an active set: solve, fix the command furthest out of bounds, and solve again."""
        cdef int j, worst, m = self.system.n_driven, size = self.size
        cdef double* policy = plan.policy + k * m * (size + 1)
        cdef double now, last, unbounded, slewed, allowed, furthest, change = 0
        cdef bint[MOST_SIGNALS] fixed
        cdef bint at_slew_limit = False
        memset(fixed, 0, sizeof(fixed))
        for _ in range(m):
            self.solve_free(policy, fixed)
            worst, furthest = -1, 0
            for j in range(m):
                now, last = self.command(plan, k, j)[0], self.command(plan, k - 1, j)[0]
                unbounded = now + self.system.spans[j] * policy[j * (size + 1) + size]
                slewed = clamp(unbounded, last - self.slews[j], last + self.slews[j])
                allowed = clamp(slewed, self.low[j], self.high[j])
                if not fixed[j] and fabs(unbounded - allowed) > furthest * self.system.spans[j]:
                    worst, furthest = j, fabs(unbounded - allowed) / self.system.spans[j]
                    change, at_slew_limit = (allowed - now) / self.system.spans[j], allowed == slewed
            if worst < 0:
                return
            fixed[worst] = True
            memset(policy + worst * (size + 1), 0, size * sizeof(double))
            policy[worst * (size + 1) + size] = change
            policy[worst * (size + 1) + self.system.n_dynamic + worst] = at_slew_limit  # it follows the last one

    cdef inline void solve_free(self, double* policy, const bint* fixed) noexcept:
        """Minimises Q over the commands that are not fixed, by Gauss-Jordan elimination."""
        cdef int i, j, m = self.system.n_driven, size = self.size, stride = m + size + 1
        cdef const double* q
        cdef double* row
        for j in range(m):
            row, q = self.tableau + j * stride, self.Q + (size + j) * (self.width + 1)
            for i in range(m):
                row[i] = i == j if fixed[j] else q[size + i]
            for i in range(size):
                row[m + i] = policy[j * (size + 1) + i] if fixed[j] else -q[i]
            row[m + size] = policy[j * (size + 1) + size] if fixed[j] else -q[self.width]
        for j in range(m):
            row = self.tableau + j * stride
            for i in range(m):
                if i != j:
                    axpy(-self.tableau[i * stride + j] / row[j], row, self.tableau + i * stride, stride)
        for j in range(m):
            row = self.tableau + j * stride
            for i in range(size + 1):
                policy[j * (size + 1) + i] = row[m + i] / row[j]

    cdef inline void update_value(self, const double* policy) noexcept:
        """Sets V from Q under this step's policy, which at a bound is not the unconstrained best."""
        cdef int i, j, m = self.system.n_driven, size = self.size, stride = self.width + 1
        cdef double* row
        for i in range(self.width):
            row = self.product + i * (size + 1)
            memcpy(row, self.Q + i * stride, size * sizeof(double))
            row[size] = self.Q[i * stride + self.width]
            for j in range(m):
                axpy(self.Q[i * stride + size + j], policy + j * (size + 1), row, size + 1)
        memcpy(self.V, self.product, size * (size + 1) * sizeof(double))
        for j in range(m):
            row = self.product + (size + j) * (size + 1)
            for i in range(size):
                axpy(policy[j * (size + 1) + i], row, self.V + i * (size + 1), size + 1)
        for i in range(size):
            for j in range(i):
                self.V[j * (size + 1) + i] = self.V[i * (size + 1) + j]
