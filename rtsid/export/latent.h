{# Included by predictor.h for a member with latent states. It mirrors the kernel's filter, in scaled units. #}
{% set states, ny, nu = shape.states, model.outputs | length, model.inputs | length %}
{% set order, first = states + ny, shape.delays | max if nu else 0 %}
{% for name, rows in arrays.items() %}
{{ table("m%d_%s" % (n, name), rows, {
    "scales": "For each output and then each input: what to add to it, less its centre, and what to divide by.",
    "sensor_curves": "For each output: a small distance, then the broken line from its equation to its reading.",
    "input_curves": "For each input, the broken line through which it acts.",
    "equations": "For each next state and then each output: the weights of 1, the states, the inputs and the units.",
    "drives": "For each hidden unit: the weights of 1, the states and the inputs, then 1 for a hinge or 0 for a sigmoid.",
    "limits": "The least and the most that each state may reach.",
    "rest": "For each state, its value at rest: the weights of 1 and the outputs.",
    "process": "The covariance of the states' process noise.",
    "noise": "For each output: the variances of its reading and of its load, and the load's persistence.",
}[name]) }}
{% endfor %}
typedef struct {
    float x[{{ order }}]; /* the states, then a load on each reading */
    float P[{{ order }}][{{ order }}];
    float terms[{{ width + shape.hidden }}]; /* 1, the states, the inputs and the units */
{% if shape.hidden %}
    float unit_slopes[{{ shape.hidden }}];
{% endif %}
} {{ own }}filter;

/* Fills the terms for one row. The row after the last has the inputs `u_next`. */
static void {{ own }}evaluate({{ own }}filter *f, const float *u_past, const float *u_next, int row) {
    f->terms[0] = 1.0f;
    for (int i = 0; i < {{ states }}; i++) f->terms[1 + i] = f->x[i];
{% for delay in shape.delays %}
{% set i, at = loop.index0, "f->terms[%d]" % (1 + states + loop.index0) %}
    {{ at }} = {{ "u_past[(row - %d) * RTSID_INPUTS + %d]" % (delay, i) if delay else "row < RTSID_LAGS ? u_past[row * RTSID_INPUTS + %d] : u_next[%d]" % (i, i) }};
    {{ at }} = ({{ at }} - RTSID_READ(rtsid_u_centre[{{ i }}]) + RTSID_READ({{ own }}scales[{{ ny + i }}][0])) / RTSID_READ({{ own }}scales[{{ ny + i }}][1]);
{% if "input_curves" in arrays %}
    {{ at }} = rtsid_bend({{ own }}input_curves[{{ i }}], {{ shape.input_knots }}, {{ at }});
{% endif %}
{% endfor %}
{% if 0 not in shape.delays %}
    (void)u_past, (void)u_next, (void)row;
{% endif %}
{% if shape.hidden %}
    for (int i = 0; i < {{ shape.hidden }}; i++) {
        const float drive = rtsid_dot({{ own }}drives[i], f->terms, {{ width }}), root = (float)sqrtf(1.0f + drive * drive);
        const int hinge = RTSID_READ({{ own }}drives[i][{{ width }}]) > 0.0f;
        f->terms[{{ width }} + i] = hinge ? root - 1.0f : drive / root;
        f->unit_slopes[i] = hinge ? drive / root : 1.0f / (root * root * root);
    }
{% endif %}
}

/* The value of one equation, and its slopes by the states and the loads. */
static float {{ own }}equation(const {{ own }}filter *f, int row, float *slopes) {
    const float *weights = {{ own }}equations[row];
    for (int j = 0; j < {{ order }}; j++) slopes[j] = j < {{ states }} ? RTSID_READ(weights[1 + j]) : 0.0f;
{% if shape.hidden %}
    for (int i = 0; i < {{ shape.hidden }}; i++) {
        const float through = RTSID_READ(weights[{{ width }} + i]) * f->unit_slopes[i];
        for (int j = 0; j < {{ states }}; j++) slopes[j] += through * RTSID_READ({{ own }}drives[i][1 + j]);
    }
{% endif %}
    return rtsid_dot(weights, f->terms, {{ width + shape.hidden }});
}

/* What a sensor shows, without its load. */
static float {{ own }}read(const {{ own }}filter *f, int i, float *slopes) {
    float value = {{ own }}equation(f, {{ states }} + i, slopes);
{% if "sensor_curves" in arrays %}
    const float *curve = {{ own }}sensor_curves[i] + 1, slope = rtsid_slope(curve, {{ shape.sensor_knots }}, value);
    for (int j = 0; j < {{ states }}; j++) slopes[j] *= slope;
    value = rtsid_bend(curve, {{ shape.sensor_knots }}, value);
{% endif %}
    slopes[{{ states }} + i] = 1.0f;
    return value;
}

static float {{ own }}scaled(const float *y, int i) {
    return (y[i] - RTSID_READ(rtsid_y_centre[i]) + RTSID_READ({{ own }}scales[i][0])) / RTSID_READ({{ own }}scales[i][1]);
}

/* The Kalman update, one output at a time. */
static void {{ own }}correct({{ own }}filter *f, const float *y) {
    for (int i = 0; i < RTSID_OUTPUTS; i++) {
        float c[{{ order }}], column[{{ order }}], variance = RTSID_READ({{ own }}noise[i][0]);
        float error = {{ own }}scaled(y, i) - {{ own }}read(f, i, c) - f->x[{{ states }} + i];
        for (int j = 0; j < {{ states }}; j++) error -= c[j] * (f->x[j] - f->terms[1 + j]);
        for (int j = 0; j < {{ order }}; j++) {
            column[j] = 0.0f;
            for (int k = 0; k < {{ order }}; k++) column[j] += f->P[j][k] * c[k];
            variance += c[j] * column[j];
        }
        for (int j = 0; j < {{ order }} && variance > 0.0f; j++) {
            f->x[j] += column[j] / variance * error;
            for (int k = 0; k <= j; k++) f->P[k][j] = f->P[j][k] -= column[j] / variance * column[k];
        }
    }
}

/* One sample on: the state, and P = A P A' + Q. */
static void {{ own }}advance({{ own }}filter *f) {
    float A[{{ order }}][{{ order }}] = {{ '{{0.0f}}' }}, row[{{ order }}];
    for (int i = 0; i < {{ states }}; i++) {
        const float next = {{ own }}equation(f, i, A[i]);
        f->x[i] = rtsid_clamp(next, RTSID_READ({{ own }}limits[i][0]), RTSID_READ({{ own }}limits[i][1]));
        for (int j = 0; j < {{ states }} && f->x[i] != next; j++) A[i][j] = 0.0f;
    }
    for (int i = {{ states }}; i < {{ order }}; i++) f->x[i] *= A[i][i] = RTSID_READ({{ own }}noise[i - {{ states }}][2]);
    for (int pass = 0; pass < 2; pass++) /* first the rows of P, then its columns */
        for (int i = 0; i < {{ order }}; i++) {
            for (int j = 0; j < {{ order }}; j++) {
                row[j] = 0.0f;
                for (int k = 0; k < {{ order }}; k++) row[j] += A[j][k] * (pass ? f->P[k][i] : f->P[i][k]);
            }
            for (int j = 0; j < {{ order }}; j++) *(pass ? &f->P[j][i] : &f->P[i][j]) = row[j];
        }
    for (int i = 0; i < {{ states }}; i++)
        for (int j = 0; j < {{ states }}; j++) f->P[i][j] += RTSID_READ({{ own }}process[i][j]);
    for (int i = {{ states }}; i < {{ order }}; i++)
        f->P[i][i] += RTSID_READ({{ own }}noise[i - {{ states }}][1]) * (1.0f - A[i][i] * A[i][i]);
}

/* An extended Kalman filter starts at rest, and follows the rows. */
static void {{ own }}predict(const float *y_past, const float *u_past, const float *u_next, float *next) {
    {{ own }}filter f = {{ '{{0.0f}, {{0.0f}}, {0.0f}' ~ (', {0.0f}}' if shape.hidden else '}') }};
    float levels[1 + RTSID_OUTPUTS] = {1.0f}, slopes[{{ order }}];
    for (int i = 0; i < RTSID_OUTPUTS; i++) {
        levels[1 + i] = {{ own }}scaled(y_past + {{ first }} * RTSID_OUTPUTS, i);
{% if "sensor_curves" in arrays %}
        levels[1 + i] = rtsid_unbend({{ own }}sensor_curves[i], {{ shape.sensor_knots }}, levels[1 + i]);
{% endif %}
        f.P[{{ states }} + i][{{ states }} + i] = RTSID_READ({{ own }}noise[i][1]);
    }
    for (int i = 0; i < {{ states }}; i++) {
        f.x[i] = rtsid_dot({{ own }}rest[i], levels, 1 + RTSID_OUTPUTS);
        f.P[i][i] = 1.0f;
    }
    for (int row = {{ first }}; row < RTSID_LAGS; row++) {
        {{ own }}evaluate(&f, u_past, u_next, row);
        {{ own }}correct(&f, y_past + row * RTSID_OUTPUTS);
        {{ own }}evaluate(&f, u_past, u_next, row);
        {{ own }}advance(&f);
    }
    {{ own }}evaluate(&f, u_past, u_next, RTSID_LAGS);
    for (int i = 0; i < RTSID_OUTPUTS; i++) {
        next[i] = {{ own }}read(&f, i, slopes) + f.x[{{ states }} + i];
        next[i] = next[i] * RTSID_READ({{ own }}scales[i][1]) - RTSID_READ({{ own }}scales[i][0]);
    }
}
