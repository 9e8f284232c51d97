{# Included by predictor.h in place of the predictor: the members keep their own states, as in a free run. #}
{% set ny, nu, count = model.outputs | length, model.inputs | length, members | length %}
typedef struct {
    float u[RTSID_LAGS * {{ nu or 1 }}]; /* the inputs so far, oldest first */
{% if latent %}
    float x[{{ members[0].shape.states }}];
{% else %}
    float y[{{ count }}][RTSID_LAGS * RTSID_OUTPUTS]; /* each member's outputs before its sensors, oldest first */
    int astray[{{ count }}];
{% endif %}
} rtsid_state;

/* At rest under inputs of 0. */
{% if latent %}
static const rtsid_state rtsid_rest = {{ '{{0}, ' ~ rest[0] | row ~ '}' }};
{% else %}
static const rtsid_state rtsid_rest = {{ '{{0}, {' }}
{{ rest | initialiser }}
}, {0}};
{% endif %}

static void rtsid_append(float *rows, const float *row, int width) {
    const int kept = (RTSID_LAGS - 1) * width;
    for (int i = 0; i < kept + width; i++) rows[i] = i < kept ? rows[i + width] : row[i - kept];
}

{% if latent %}
{% set states = members[0].shape.states %}
static void rtsid_load(rtsid_m1_filter *f, const rtsid_state *state, const float *u) {
    for (int i = 0; i < {{ states }}; i++) f->x[i] = state->x[i];
    rtsid_m1_evaluate(f, state->u, u, RTSID_LAGS);
}

static void rtsid_step(rtsid_state *state, const float *u) {
    rtsid_m1_filter f;
    float slopes[{{ states + ny }}];
    rtsid_load(&f, state, u);
    for (int i = 0; i < {{ states }}; i++)
        state->x[i] = rtsid_clamp(rtsid_m1_equation(&f, i, slopes), rtsid_m1_limits[i][0], rtsid_m1_limits[i][1]);
    rtsid_append(state->u, u, RTSID_INPUTS);
}

static void rtsid_output(const rtsid_state *state, const float *u, float *y) {
    rtsid_m1_filter f;
    float slopes[{{ states + ny }}];
    rtsid_load(&f, state, u);
    for (int i = 0; i < RTSID_OUTPUTS; i++)
        y[i] = rtsid_y_centre[i] + rtsid_m1_read(&f, i, slopes) * rtsid_m1_scales[i][1] - rtsid_m1_scales[i][0];
}
{% else %}
/* What a member's sensors show, less the centres. */
static void rtsid_show(const rtsid_state *state, int member, float *y) {
    for (int i = 0; i < RTSID_OUTPUTS; i++) {
        y[i] = state->y[member][(RTSID_LAGS - 1) * RTSID_OUTPUTS + i] - rtsid_y_centre[i];
{% for member in members %}
{% if "sensor_curves" in member.arrays %}
        if (member == {{ loop.index0 }}) y[i] = rtsid_bend(rtsid_m{{ loop.index }}_sensor_curves[i] + 1, {{ member.shape.sensor_knots }}, y[i]);
{% endif %}
{% endfor %}
    }
}

static void rtsid_step(rtsid_state *state, const float *u) {
    float next[RTSID_OUTPUTS];
    rtsid_append(state->u, u, RTSID_INPUTS);
{% for member in members %}
    rtsid_m{{ loop.index }}_predict(state->y[{{ loop.index0 }}], state->u, next);
    for (int i = 0; i < RTSID_OUTPUTS; i++) next[i] += rtsid_y_centre[i];
    rtsid_append(state->y[{{ loop.index0 }}], next, RTSID_OUTPUTS);
{% if fences is not none and not loop.last %}
    rtsid_show(state, {{ loop.index0 }}, next);
    state->astray[{{ loop.index0 }}] |= !rtsid_within(rtsid_fences[{{ loop.index0 }}], next);
{% endif %}
{% endfor %}
}

static void rtsid_output(const rtsid_state *state, const float *u, float *y) {
    (void)u;
{% if count > 1 %}
    float shown[RTSID_OUTPUTS], total[RTSID_OUTPUTS] = {0.0f};
    for (int i = 0; i < RTSID_OUTPUTS; i++) y[i] = 0.0f;
    for (int member = 0; member < {{ count }}; member++) {
        rtsid_show(state, member, shown);
        if (!state->astray[member]) rtsid_blend(rtsid_shares[member], shown, y, total);
    }
{% else %}
    rtsid_show(state, 0, y);
{% endif %}
{% for i in angles %}
    y[{{ i }}] -= rtsid_turns(y[{{ i }}]);
{% endfor %}
    for (int i = 0; i < RTSID_OUTPUTS; i++) y[i] += rtsid_y_centre[i];
}
{% endif %}
