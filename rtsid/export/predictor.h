{# A Jinja template. `rtsid_` and `RTSID_` become the prefix that the user chose. #}
{% macro table(name, rows, about) %}
/* {{ about }} */
static const float rtsid_{{ name }}[{{ rows.shape[0] }}][{{ rows.shape[1] }}] RTSID_FLASH = {
{{ rows | initialiser }}
};
{% endmacro %}
/*
{{ preface }}
 *
{% if stepping %}
 * rtsid_step moves a state on by one sample, and rtsid_output reads it.
{% else %}
 * rtsid_predict(y_past, u_past, y_next) gives the outputs one sample on. y_past
 * and u_past each hold RTSID_LAGS rows, oldest first. A row of u_past is what
 * was applied just after the same row of y_past was measured.
 *
 * Include this in one source file. In any other, define RTSID_DECLARATION_ONLY
 * before including it.
{% endif %}
 */
#ifndef RTSID_MODEL_{{ fingerprint }}_H
#define RTSID_MODEL_{{ fingerprint }}_H

#define RTSID_LAGS {{ model.lags }}
#define RTSID_OUTPUTS {{ model.outputs | length }}
#define RTSID_INPUTS {{ model.inputs | length }}
#define RTSID_DT {{ model.dt | number }} /* seconds */
#define RTSID_TRUSTED {{ model.trust.ok | int }}
#define RTSID_OUTPUT_NAMES {{ model.outputs | strings }}
{% if model.inputs %}
#define RTSID_INPUT_NAMES {{ model.inputs | strings }}
{% endif %}

{% if not stepping %}
#ifdef __cplusplus
extern "C"
#endif
void rtsid_predict(const float *y_past, const float *u_past, float *y_next);
{% endif %}
{% if feedthrough and not stepping %}

/* These outputs also follow the inputs of their own row. rtsid_predict holds the last ones, and this is told them. */
#ifdef __cplusplus
extern "C"
#endif
void rtsid_predict_under(const float *y_past, const float *u_past, const float *u_next, float *y_next);
{% endif %}

#ifndef RTSID_DECLARATION_ONLY
{% if angles or uses("units", "drives", "sensor_curves") %}
#include <math.h>
{% endif %}
{% if uses("nodes") %}
#include <stddef.h>
{% endif %}

#ifdef __AVR__
{% if beyond_avr %}
#error "This model is too large for an AVR. Export it with --linear."
{% endif %}
#include <avr/pgmspace.h>
#define RTSID_FLASH PROGMEM
#define RTSID_READ(constant) pgm_read_float(&(constant))
#else
#define RTSID_FLASH
#define RTSID_READ(constant) (constant)
#endif

/* Signals are taken relative to these, which keeps single precision enough. */
static const float rtsid_y_centre[RTSID_OUTPUTS] RTSID_FLASH = {{ centres.y | row }};
{% if model.inputs %}
static const float rtsid_u_centre[RTSID_INPUTS] RTSID_FLASH = {{ centres.u | row }};
{% endif %}
{% if not latent %}

/* The row that is `lag` samples old. Missing history repeats the oldest. */
static int rtsid_row(int lag) {
    return lag < RTSID_LAGS ? RTSID_LAGS - 1 - lag : 0;
}
{% endif %}
{% if uses("linear", "units", "nodes", "equations") %}

static float rtsid_dot(const float *weights, const float *x, int count) {
    float sum = 0.0f;
    for (int i = 0; i < count; i++) sum += RTSID_READ(weights[i]) * x[i];
    return sum;
}
{% endif %}
{% if uses("limits", "nodes") %}

static float rtsid_clamp(float x, float low, float high) {
    return x > high ? high : x >= low ? x : low;
}
{% endif %}
{% if angles %}

/* The whole turns in an angle, in radians. */
static float rtsid_turns(float angle) {
    return 6.2831853f * (float)floorf(angle / 6.2831853f + 0.5f);
}
{% endif %}
{% if uses("input_curves", "sensor_curves") %}

/* A broken line: {offset, slope, knot, kink, knot, kink, ...}. A kink acts below its knot. */
static float rtsid_bend(const float *curve, int knots, float x) {
    float value = RTSID_READ(curve[0]) + RTSID_READ(curve[1]) * x;
    for (int i = 2; i < 2 + 2 * knots; i += 2) {
        const float below = RTSID_READ(curve[i]) - x;
        if (below > 0.0f) value += RTSID_READ(curve[i + 1]) * below;
    }
    return value;
}
{% endif %}
{% if uses("sensor_curves") %}

static float rtsid_slope(const float *curve, int knots, float x) {
    float slope = RTSID_READ(curve[1]);
    for (int i = 2; i < 2 + 2 * knots; i += 2)
        if (x < RTSID_READ(curve[i])) slope -= RTSID_READ(curve[i + 1]);
    return slope;
}

/* The state that a sensor shows most nearly as `reading`, and among several the one nearest it. */
static float rtsid_unbend(const float *sensor, int knots, float reading) {
    const float *curve = sensor + 1;
    float best = reading, least = 1e38f;
    for (int i = 0; i < 2 * knots; i++) {
        float x = RTSID_READ(curve[2 + i / 2 * 2]) + (i % 2 ? 1.0f : -1.0f) * RTSID_READ(sensor[0]);
        const float slope = rtsid_slope(curve, knots, x);
        if ((float)fabsf(slope) > 0.05f) x += (reading - rtsid_bend(curve, knots, x)) / slope;
        const float miss = (float)fabsf(reading - rtsid_bend(curve, knots, x)) + 0.01f * (float)fabsf(x - reading);
        if (miss < least) {
            best = x;
            least = miss;
        }
    }
    return best;
}
{% endif %}
{% for member in members %}
{% set n, shape, arrays, width = loop.index, member.shape, member.arrays, member.width %}
{% set own, curved_sensor = "rtsid_m%d_" % n, "sensor_curves" in arrays and not stepping %}

/* ---- Member {{ n }}: {{ member.name | comment }}, order {{ member.order }}{{ ", for when no other is left" if loop.last and fences is not none }} ---- */

{% if latent %}
{% include "latent.h" %}
{% else %}
{% for name, rows in arrays.items() %}
{{ table("m%d_%s" % (n, name), rows, {
    "sensor_curves": "For each output: a small distance, then the broken line from its state to its reading.",
    "input_curves": "For each input, the broken line through which it acts.",
    "linear": "For each output, the weight of each feature in its change.",
    "units": "For each hidden unit: the weight of each feature in it, then its own in each output's change.",
    "nodes": "Nodes: the feature to test or -1, the cut, and the first child or the leaf. Roots come first.",
    "leaves": "Each leaf's weights.",
    "trees": "For each tree: its share, then one linear model of all its samples.",
    "ranges": "For each feature but the first, then each output: an origin, and about it the range seen.",
    "limits": "The least and the most that each output's state may reach.",
}[name]) }}
{% endfor %}
{% if "nodes" in arrays %}
{% set count, terms, each = width - 1, arrays.leaves.shape[1], arrays.trees.shape[0] // model.outputs | length %}
/* The trees' mean at the nearest point of the range seen, continued from there along their lines. */
static void {{ own }}add_trees(const float *x, float *next) {
    float terms[{{ terms }}], beyond[{{ count }}];
    terms[0] = 1.0f;
    for (int i = 0; i < {{ count }}; i++) {
        const float *range = {{ own }}ranges[i], offset = x[i] - RTSID_READ(range[0]);
        terms[1 + i] = rtsid_clamp(offset, RTSID_READ(range[1]), RTSID_READ(range[2]));
        beyond[i] = offset - terms[1 + i];
    }
{% if terms > width %}
    for (int i = 1, at = {{ width }}; i < {{ width }}; i++)
        for (int j = i; j < {{ width }}; j++) terms[at++] = terms[i] * terms[j];
{% endif %}
    for (int i = 0; i < RTSID_OUTPUTS; i++) {
        const float *range = {{ own }}ranges[{{ count }} + i];
        const float low = RTSID_READ(range[1]), high = RTSID_READ(range[2]);
        float change = RTSID_READ(range[0]);
        for (int t = i * {{ each }}; t < (i + 1) * {{ each }}; t++) {
            const float *tree = {{ own }}trees[t], *node = {{ own }}nodes[t];
            for (int axis; (axis = (int)RTSID_READ(node[0])) >= 0;)
                node = {{ own }}nodes[(size_t)RTSID_READ(node[2]) + (x[axis] > RTSID_READ(node[1]))];
            float value = rtsid_dot({{ own }}leaves[(size_t)RTSID_READ(node[2])], terms, {{ terms }});
            if (value < low || value > high) {
                const float line = rtsid_dot(tree + 1, terms, {{ width }});
                value = rtsid_clamp(value, line < low ? line : low, line > high ? line : high);
            }
            change += RTSID_READ(tree[0]) * (value + rtsid_dot(tree + 2, beyond, {{ count }}));
        }
        next[i] += change;
    }
}

{% endif %}
static void {{ own }}predict(const float *y_past, const float *u_past, float *next) {
    /* The features: 1, the outputs{{ " (for an angle its sine, and then the cosines)" if angles }}{{ ", their past steps" if shape.lags > 1 }}{{ ", the inputs" if model.inputs }}. */
    float x[{{ width }}];
    x[0] = 1.0f;
    for (int i = 0; i < RTSID_OUTPUTS; i++) {
{% set state %}
{% if curved_sensor %}
rtsid_unbend({{ own }}sensor_curves[i], {{ shape.sensor_knots }}, y_past[rtsid_row(%s) * RTSID_OUTPUTS + i] - centre)
{%- else %}
y_past[rtsid_row(%s) * RTSID_OUTPUTS + i]
{%- endif %}
{% endset %}
        const float centre = RTSID_READ(rtsid_y_centre[i]);
        float newer = {{ state % 0 }};
        next[i] = x[1 + i] = newer{{ " - centre" if not curved_sensor }};
{% if shape.lags > 1 %}
        for (int lag = 1; lag < {{ shape.lags }}; lag++) {
            const float older = {{ state % "lag" }};
            x[{{ 1 + angles | length }} + lag * RTSID_OUTPUTS + i] = newer - older;
            newer = older;
        }
{% endif %}
    }
{% for i in angles %}
    x[{{ 1 + i }}] = (float)sinf(next[{{ i }}]);
    x[{{ loop.index + model.outputs | length }}] = (float)cosf(next[{{ i }}]);
{% endfor %}
{% if model.inputs %}
    for (int lag = 0; lag < {{ shape.taps }}; lag++) {
{% for delay in shape.delays %}
{% set i, at = loop.index0, member.first_tap + loop.index0 * shape.taps %}
        x[{{ at }} + lag] = u_past[rtsid_row({{ "%d + " % delay if delay }}lag) * RTSID_INPUTS + {{ i }}] - RTSID_READ(rtsid_u_centre[{{ i }}]);
{% if "input_curves" in arrays %}
        x[{{ at }} + lag] = rtsid_bend({{ own }}input_curves[{{ i }}], {{ shape.input_knots }}, x[{{ at }} + lag]);
{% endif %}
{% endfor %}
    }
{% else %}
    (void)u_past;
{% endif %}
{% if "linear" in arrays %}
    for (int i = 0; i < RTSID_OUTPUTS; i++) next[i] += rtsid_dot({{ own }}linear[i], x, {{ width }});
{% endif %}
{% if "units" in arrays %}
    for (int unit = 0; unit < {{ shape.hidden }}; unit++) {
        const float *weights = {{ own }}units[unit], drive = rtsid_dot(weights, x, {{ width }});
        const float activity = drive / (float)sqrtf(1.0f + drive * drive);
        for (int i = 0; i < RTSID_OUTPUTS; i++) next[i] += RTSID_READ(weights[{{ width }} + i]) * activity;
    }
{% endif %}
{% if "nodes" in arrays %}
    {{ own }}add_trees(x + 1, next);
{% endif %}
{% if "linear" not in arrays and "units" not in arrays and "nodes" not in arrays %}
    (void)x; /* it repeats the last value */
{% endif %}
{% if "limits" in arrays %}
    for (int i = 0; i < RTSID_OUTPUTS; i++)
        next[i] = rtsid_clamp(next[i], RTSID_READ({{ own }}limits[i][0]), RTSID_READ({{ own }}limits[i][1]));
{% endif %}
{% if curved_sensor %}
    for (int i = 0; i < RTSID_OUTPUTS; i++) next[i] = rtsid_bend({{ own }}sensor_curves[i] + 1, {{ shape.sensor_knots }}, next[i]);
{% endif %}
}
{% endif %}
{% endfor %}

/* ---- The model ---- */

{% if members | length > 1 %}
{{ table("shares", shares, "Each member's share in each output.") }}
/* Takes one more member into the weighted mean. */
static void rtsid_blend(const float *shares, const float *next, float *mean, float *total) {
    for (int i = 0; i < RTSID_OUTPUTS; i++) {
        const float share = RTSID_READ(shares[i]);
        total[i] += share;
        if (share > 0.0f) mean[i] += share / total[i] * (next[i] - mean[i]);
    }
}

{% endif %}
{% if fences is not none %}
{{ table("fences", fences, "For each member, the least and the most of each output. Beyond them it is left out.") }}
static int rtsid_within(const float *fence, const float *next) {
    for (int i = 0; i < RTSID_OUTPUTS; i++)
        if (!(next[i] >= RTSID_READ(fence[2 * i]) && next[i] <= RTSID_READ(fence[2 * i + 1]))) return 0;
    return 1;
}

{% endif %}
{% if stepping %}
{% include "stepper.h" %}
{% else %}
{% if feedthrough %}
void rtsid_predict(const float *y_past, const float *u_past, float *y_next) {
    rtsid_predict_under(y_past, u_past, u_past + (RTSID_LAGS - 1) * RTSID_INPUTS, y_next);
}

void rtsid_predict_under(const float *y_past, const float *u_past, const float *u_next, float *y_next) {
{% else %}
void rtsid_predict(const float *y_past, const float *u_past, float *y_next) {
{% endif %}
{% if angles %}
    float unwrapped[RTSID_LAGS * RTSID_OUTPUTS];
    for (int i = 0; i < RTSID_LAGS * RTSID_OUTPUTS; i++) unwrapped[i] = y_past[i];
{% for i in angles %}
    for (int i = RTSID_OUTPUTS + {{ i }}; i < RTSID_LAGS * RTSID_OUTPUTS; i += RTSID_OUTPUTS)
        unwrapped[i] -= rtsid_turns(unwrapped[i] - unwrapped[i - RTSID_OUTPUTS]);
{% endfor %}
    y_past = unwrapped;
{% endif %}
{% if members | length > 1 %}
    float next[RTSID_OUTPUTS], mean[RTSID_OUTPUTS] = {0.0f}, total[RTSID_OUTPUTS] = {0.0f};
{% if fences is not none %}
    int astray = 0;
{% endif %}
{% for member in members %}
{% set predict = "rtsid_m%d_predict(y_past, u_past, next);" % loop.index %}
{% set blend = "rtsid_blend(rtsid_shares[%d], next, mean, total);" % loop.index0 %}
{% if fences is none %}
    {{ predict }}
    {{ blend }}
{% elif not loop.last %}
    {{ predict }}
    if (rtsid_within(rtsid_fences[{{ loop.index0 }}], next)) {{ blend }}
    else astray = 1;
{% else %}
    if (astray) {
        {{ predict }}
        {{ blend }}
    }
{% endif %}
{% endfor %}
{% else %}
    float mean[RTSID_OUTPUTS];
    rtsid_m1_predict(y_past, u_past, {{ ("u_next, " if feedthrough else "u_past, ") if latent }}mean);
{% endif %}
{% for i in angles %}
    mean[{{ i }}] -= rtsid_turns(mean[{{ i }}]);
{% endfor %}
    for (int i = 0; i < RTSID_OUTPUTS; i++) y_next[i] = RTSID_READ(rtsid_y_centre[i]) + mean[i];
}
{% endif %}

#endif /* RTSID_DECLARATION_ONLY */
#endif
