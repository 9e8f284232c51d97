/*
{{ preface }}
 *
 *     static rtsid_cdn cdn;
 *     rtsid_cdn_begin(&cdn);
 *     rtsid_cdn_observe(&cdn, y, u);    after each sample: y was measured, and u is applied after it
 *     rtsid_cdn_gap(&cdn);              when samples were lost
 *
 * cdn.value[i] is a parameter, and cdn.deviation[i] its standard deviation. Use it only while cdn.told[i] is set.
 */
#ifndef RTSID_CDN_H
#define RTSID_CDN_H

#include <math.h>
#include <string.h>

#ifdef __AVR__
{% if beyond_avr %}
#error "This network is too large for an AVR."
{% endif %}
#include <avr/pgmspace.h>
#define RTSID_CDN_FLASH PROGMEM
#define RTSID_CDN_READ(constant) pgm_read_float(&(constant))
#else
#define RTSID_CDN_FLASH
#define RTSID_CDN_READ(constant) (constant)
#endif

{% set inputs = network.plant.inputs | length %}
{% set channels = network.senses.steps | length %}
#define RTSID_CDN_DT {{ network.plant.dt | number }}
#define RTSID_CDN_OUTPUTS {{ network.plant.measured | length }}
#define RTSID_CDN_INPUTS {{ inputs }}
#define RTSID_CDN_PARAMETERS {{ network.plant.parameters | length }}

enum {
    RTSID_CDN_SLOTS = {{ network.plant.delay + 1 }}, /* of inputs on their way to act */
    RTSID_CDN_CHANNELS = {{ channels }},
    RTSID_CDN_ROW = {{ channels + inputs }},
    RTSID_CDN_LAGS = {{ network.senses.lags }},
    RTSID_CDN_FEATURES = {{ network.senses.features }},
    RTSID_CDN_UNITS = {{ network.units }},
    RTSID_CDN_CONTEXTS = {{ network.contexts }},
    RTSID_CDN_EQUATIONS = {{ network.equations }}
};

typedef struct {
    float value[RTSID_CDN_PARAMETERS], deviation[RTSID_CDN_PARAMETERS];
    unsigned char told[RTSID_CDN_PARAMETERS];

    int filled, known, oldest;
    float strangeness;
    float line[RTSID_CDN_SLOTS][RTSID_CDN_INPUTS + 1];
    float readings[RTSID_CDN_CHANNELS];
    float signs[RTSID_CDN_FEATURES + 2 * RTSID_CDN_UNITS];
    float context[RTSID_CDN_CONTEXTS], covariance[RTSID_CDN_CONTEXTS][RTSID_CDN_CONTEXTS];
    float once[RTSID_CDN_EQUATIONS][RTSID_CDN_CONTEXTS + 1], twice[RTSID_CDN_EQUATIONS][RTSID_CDN_CONTEXTS + 1];
    float poles[2][RTSID_CDN_EQUATIONS], noise[RTSID_CDN_EQUATIONS], surprise[RTSID_CDN_EQUATIONS];
    float hidden[RTSID_CDN_UNITS];
} rtsid_cdn;

{% for name, values in senses.items() %}
static const float rtsid_cdn_{{ name }}[] RTSID_CDN_FLASH = {{ values | row }};
{% endfor %}
{% if channels > network.plant.measured | length %}
static const float rtsid_cdn_commanded[] RTSID_CDN_FLASH = {{ commanded | row }};
{% endif %}
/* The middle and half the width of each parameter's range, and whether they are of its logarithm. */
static const float rtsid_cdn_ranges[][3] RTSID_CDN_FLASH = {
{{ coordinates | initialiser }}
};
/* A layer has a row of biases, then a row for each input. */
{% for name, weights in layers.items() %}
static const float rtsid_cdn_{{ name }}[][{{ weights.shape[1] }}] RTSID_CDN_FLASH = {
{{ weights | initialiser }}
};
{% endfor %}

static inline float rtsid_cdn_clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

static inline float rtsid_cdn_soft(float x) { return x / (float)sqrtf(1 + x * x); }

static void rtsid_cdn_dense(const void *layer, const float *x, int inputs, float *out, int outputs) {
    const float *weight = (const float *)layer;
    for (int j = 0; j < outputs; j++) out[j] = RTSID_CDN_READ(*weight++);
    for (int i = 0; i < inputs; i++)
        for (int j = 0; j < outputs; j++) out[j] += x[i] * RTSID_CDN_READ(*weight++);
}

/* Appends its units to x. */
static void rtsid_cdn_gated(const void *layer, float *x, int inputs) {
    float both[2 * RTSID_CDN_UNITS];
    rtsid_cdn_dense(layer, x, inputs, both, 2 * RTSID_CDN_UNITS);
    for (int j = 0; j < RTSID_CDN_UNITS; j++) x[inputs + j] = rtsid_cdn_soft(both[j]) * both[RTSID_CDN_UNITS + j];
}

/* From a parameter's coordinate, between -1 and 1, and that coordinate's deviation. */
static void rtsid_cdn_report(rtsid_cdn *cdn, int j, float coordinate, float deviation) {
    const float half = RTSID_CDN_READ(rtsid_cdn_ranges[j][1]), prior = half / (float)sqrtf(3);
    const int logarithmic = RTSID_CDN_READ(rtsid_cdn_ranges[j][2]) != 0;
    const float value = RTSID_CDN_READ(rtsid_cdn_ranges[j][0]) + half * rtsid_cdn_clamp(coordinate, -1, 1);
    deviation = cdn->strangeness > 0.5f ? prior : rtsid_cdn_clamp(half * deviation, 0, prior);
    cdn->value[j] = logarithmic ? (float)expf(value) : value;
    cdn->deviation[j] = logarithmic ? deviation * cdn->value[j] : deviation;
    cdn->told[j] = deviation <= 0.25f * (logarithmic && prior > 1 ? 1 : prior);
}

static inline void rtsid_cdn_begin(rtsid_cdn *cdn) {
    memset(cdn, 0, sizeof *cdn);
    for (int i = 0; i < RTSID_CDN_CONTEXTS; i++) cdn->covariance[i][i] = 1;
    for (int i = 0; i < RTSID_CDN_EQUATIONS; i++) cdn->noise[i] = 0.01f;
    for (int j = 0; j < RTSID_CDN_PARAMETERS; j++) rtsid_cdn_report(cdn, j, 0, 1);
}

static inline void rtsid_cdn_gap(rtsid_cdn *cdn) { cdn->filled = 0; }

/* The features: each channel's level halfway through the sample, then its step and the inputs at each lag. */
static void rtsid_cdn_look(rtsid_cdn *cdn, const float *readings, const float *acted) {
    const float turn = 6.2831853f;
    float *level = cdn->signs, *newest = cdn->signs + RTSID_CDN_FEATURES - RTSID_CDN_LAGS * RTSID_CDN_ROW;
    int strange = 0;
    memmove(newest + RTSID_CDN_ROW, newest, (RTSID_CDN_LAGS - 1) * RTSID_CDN_ROW * sizeof(float));
    for (int i = 0; i < RTSID_CDN_ROW; i++) {
        const float scale = RTSID_CDN_READ(rtsid_cdn_scales[i]);
        float offset = -RTSID_CDN_READ(rtsid_cdn_middles[i]);
        if (i < RTSID_CDN_CHANNELS) {
            const int wraps = RTSID_CDN_READ(rtsid_cdn_wraps[i]) != 0;
            float step = readings[i] - cdn->readings[i];
            if (wraps) step -= turn * (float)floorf(step / turn + 0.5f);
            offset += readings[i] - step / 2;
            if (wraps) {
                *level++ = scale * (1 - (float)cosf(offset));
                offset = (float)sinf(offset);
            }
            *level++ = rtsid_cdn_clamp(scale * offset, -50, 50);
            newest[i] = rtsid_cdn_clamp(step / RTSID_CDN_READ(rtsid_cdn_steps[i]), -50, 50);
        } else {
            offset += acted[i - RTSID_CDN_CHANNELS];
            newest[i] = rtsid_cdn_clamp(scale * offset, -50, 50);
        }
        strange |= (float)fabsf(scale * offset) > 7.5f;
    }
    cdn->strangeness += 0.1f * ((float)strange - cdn->strangeness);
}

/* Equations that are linear in a latent context, each through two low-pass filters. */
static void rtsid_cdn_pose(rtsid_cdn *cdn) {
    float terms[RTSID_CDN_EQUATIONS * (RTSID_CDN_CONTEXTS + 1)];
    const float *term = terms;
    rtsid_cdn_gated(rtsid_cdn_first, cdn->signs, RTSID_CDN_FEATURES);
    rtsid_cdn_gated(rtsid_cdn_second, cdn->signs, RTSID_CDN_FEATURES + RTSID_CDN_UNITS);
    rtsid_cdn_dense(rtsid_cdn_equations, cdn->signs, RTSID_CDN_FEATURES + 2 * RTSID_CDN_UNITS, terms,
                    RTSID_CDN_EQUATIONS * (RTSID_CDN_CONTEXTS + 1));
    for (int i = 0; i < RTSID_CDN_EQUATIONS; i++)
        for (int j = 0; j <= RTSID_CDN_CONTEXTS; j++) {
            cdn->once[i][j] = *term++ + cdn->poles[0][i] * cdn->once[i][j];
            cdn->twice[i][j] = cdn->once[i][j] + cdn->poles[1][i] * cdn->twice[i][j];
        }
}

/* How far the context misses an equation. `variance` gets what the context's own uncertainty explains. */
static float rtsid_cdn_miss(const rtsid_cdn *cdn, const float *equation, float *cross, float *variance) {
    float error = equation[RTSID_CDN_CONTEXTS], total = 0;
    for (int i = 0; i < RTSID_CDN_CONTEXTS; i++) {
        cross[i] = 0;
        for (int j = 0; j < RTSID_CDN_CONTEXTS; j++) cross[i] += cdn->covariance[i][j] * equation[j];
        total += cross[i] * equation[i];
        error -= equation[i] * cdn->context[i];
    }
    *variance = total > 0 ? total : 0;
    return error;
}

/* Recursive least squares, which a recurrent layer steers. */
static void rtsid_cdn_solve(rtsid_cdn *cdn) {
    enum { M = RTSID_CDN_EQUATIONS, K = RTSID_CDN_CONTEXTS, H = RTSID_CDN_UNITS };
    float cues[4 * M + H], both[2 * H], steering[4 * M + 1], power[M], cross[K], variance;
    for (int i = 0; i < M; i++) {
        float surprise = rtsid_cdn_miss(cdn, cdn->twice[i], cross, &variance);
        surprise /= (float)sqrtf(variance + cdn->noise[i]);
        power[i] = surprise * surprise;
        surprise = rtsid_cdn_soft(surprise / 2);
        cues[i] = (float)logf(1 + power[i]) / 2;
        cues[M + i] = 2 * surprise * cdn->surprise[i];
        cues[2 * M + i] = (float)logf(1 + variance / cdn->noise[i]) / 2;
        cues[3 * M + i] = (float)logf(cdn->noise[i]) / 8 + 1;
        cdn->surprise[i] = surprise;
    }
    memcpy(cues + 4 * M, cdn->hidden, sizeof cdn->hidden);
    rtsid_cdn_dense(rtsid_cdn_recur, cues, 4 * M + H, both, 2 * H);
    for (int j = 0; j < H; j++)
        cdn->hidden[j] += (1 + rtsid_cdn_soft(both[j])) / 2 * (rtsid_cdn_soft(both[H + j]) - cdn->hidden[j]);
    rtsid_cdn_dense(rtsid_cdn_steer, cdn->hidden, H, steering, 4 * M + 1);
    for (int j = 0; j <= 4 * M; j++) steering[j] = 1 / (1 + (float)expf(-steering[j]));
    for (int i = 0; i < K; i++)
        for (int j = 0; j < K; j++)
            cdn->covariance[i][j] += steering[4 * M] * steering[4 * M] * ((float)(i == j) - cdn->covariance[i][j]);
    for (int e = 0; e < M; e++) {
        const float error = rtsid_cdn_miss(cdn, cdn->twice[e], cross, &variance);
        const float gain = 1 / (1.001f * variance + cdn->noise[e] / (4 * steering[e] * steering[e] + 1e-6f));
        for (int i = 0; i < K; i++) {
            cdn->context[i] += gain * cross[i] * error;
            for (int j = 0; j < K; j++) cdn->covariance[i][j] -= gain * (cross[i] * cross[j]);
        }
        cdn->noise[e] *= 1 + steering[M + e] / 2 * (rtsid_cdn_clamp(power[e], 0, 9) - 1);
        cdn->noise[e] = rtsid_cdn_clamp(cdn->noise[e], 1e-8f, 1e30f);
        cdn->poles[0][e] = steering[2 * M + e];
        cdn->poles[1][e] = steering[3 * M + e];
    }
}

static void rtsid_cdn_read_off(rtsid_cdn *cdn) {
    enum { K = RTSID_CDN_CONTEXTS, H = RTSID_CDN_UNITS, Q = RTSID_CDN_PARAMETERS };
    float known[2 * K + 2 * H], answer[2 * Q], total = 0;
    for (int j = 0; j < K; j++) {
        known[j] = cdn->context[j];
        known[K + j] = (float)logf(rtsid_cdn_clamp(cdn->covariance[j][j], 1e-8f, 1e30f)) / 4 + 1;
    }
    memcpy(known + 2 * K, cdn->hidden, sizeof cdn->hidden);
    rtsid_cdn_gated(rtsid_cdn_read, known, 2 * K + H);
    rtsid_cdn_dense(rtsid_cdn_answer, known, 2 * K + 2 * H, answer, 2 * Q);
    for (int j = 0; j < Q; j++) {
        rtsid_cdn_report(cdn, j, answer[j], (float)expf(answer[Q + j]));
        total += answer[j] + answer[Q + j];
    }
    if (!isfinite(total)) rtsid_cdn_begin(cdn);
}

/* A sample with a NaN or an infinity in y is a gap. */
static inline void rtsid_cdn_observe(rtsid_cdn *cdn, const float *y, const float *u) {
    float readings[RTSID_CDN_CHANNELS], acted[RTSID_CDN_INPUTS + 1], total = 0;
    memcpy(acted, cdn->line[cdn->oldest], sizeof acted);
    for (int i = 0; i < RTSID_CDN_INPUTS; i++) cdn->line[cdn->oldest][i] = u[i];
    cdn->oldest = (cdn->oldest + 1) % RTSID_CDN_SLOTS;
    for (int i = 0; i < RTSID_CDN_OUTPUTS; i++) total += readings[i] = y[i];
{% if channels > network.plant.measured | length %}
    for (int i = 0; i < RTSID_CDN_INPUTS; i++)
        readings[RTSID_CDN_OUTPUTS + i] = RTSID_CDN_READ(rtsid_cdn_commanded[i]) != 0 ? acted[i] : cdn->line[cdn->oldest][i];
{% endif %}
    if (cdn->filled < RTSID_CDN_SLOTS || !cdn->known || !isfinite(total)) {
        memset(cdn->once, 0, sizeof cdn->once);
        memset(cdn->twice, 0, sizeof cdn->twice);
        cdn->known = isfinite(total) != 0;
    } else {
        rtsid_cdn_look(cdn, readings, acted);
        if (cdn->known <= RTSID_CDN_LAGS) cdn->known++;
        if (cdn->known > RTSID_CDN_LAGS) {
            rtsid_cdn_pose(cdn);
            rtsid_cdn_solve(cdn);
            rtsid_cdn_read_off(cdn);
        }
    }
    memcpy(cdn->readings, readings, sizeof readings);
    if (cdn->filled < RTSID_CDN_SLOTS) cdn->filled++;
}

#endif
