{# A Jinja template. `rtsid_` and `RTSID_` become the user's prefix and `_control_`. law.py is the same law in Python. #}
{% macro table(name, rows, about) %}
/* {{ about }} */
static const float rtsid_{{ name }}[{{ rows.shape[0] }}][{{ rows.shape[1] }}] RTSID_FLASH = {
{{ rows | initialiser }}
};
{% endmacro %}
{% set nu, hidden, points = equations.inputs | length, equations.hinges | length, law.gains | length %}
{% set plain = 1 + equations.order + equations.taps | length %}
/*
{{ preface }}
 *
 * Call rtsid_start() once, and then every RTSID_DT seconds:
 *
 *     rtsid_step(y, setpoints, measured, commands)
 *
 * with fresh readings, and apply the commands at once. `measured` may be NULL
 * if there are no measured inputs. It returns RTSID_RUNNING, or why it has
 * stopped. Once stopped, it gives the safe values until it is started again.
 * It cannot tell a sensor that has failed inside its range.
 *
 * Include this in one source file, and compile that without -ffast-math.
 */
#ifndef RTSID_H
#define RTSID_H

#include <math.h>
#ifdef __FAST_MATH__
#error "-ffast-math would remove the checks for readings that are not numbers."
#endif
#ifdef __AVR__
{% if beyond_avr %}
#error "This controller is too large for an AVR. Export it with --linear."
{% endif %}
#include <avr/pgmspace.h>
#define RTSID_FLASH PROGMEM
#define RTSID_READ(constant) pgm_read_float(&(constant))
#else
#define RTSID_FLASH
#define RTSID_READ(constant) (constant)
#endif

#define RTSID_DT {{ task.rig.dt | number }} /* seconds */
#define RTSID_PERIOD_US {{ (1e6 * task.rig.dt) | round | int }}UL
#define RTSID_OUTPUTS {{ equations.outputs | length }}
#define RTSID_MEASURED {{ measured | length }}
#define RTSID_COMMANDS {{ task.driven | length }} /* and as many set-points */
#define RTSID_SETPOINTS {{ goals | row }}
#define RTSID_SAFE {{ safe | row }}

enum { RTSID_NOT_STARTED, RTSID_RUNNING, RTSID_BAD_READING, RTSID_BAD_SETPOINT, RTSID_DIVERGED };

#define RTSID_STATES {{ equations.order }}
#define RTSID_INPUTS {{ nu }}
#define RTSID_PAST {{ equations.depth * nu }}
#define RTSID_TERMS {{ plain + hidden }} /* 1, the states, the taps and the hidden units */
#define RTSID_SIGNS {{ arrays.moves.shape[1] }} /* the states' changes, the inputs' steps, the errors, the set-points' slopes */

{% for name, rows in arrays.items() %}
{{ table(name, rows, {
    "ranges": "The least and the most of each output, each input, and then each set-point.",
    "curves": "Points {signal, level} of the broken line of each output, and then of each input.",
    "drives": "For each hidden unit: the weights of the terms before the units, then 1 for a hinge or 0 for a sigmoid.",
    "equations": "The weights of the terms in each state's change, and then in each output's level.",
    "rest": "For each state, its value at rest: the weights of 1 and the outputs' levels.",
    "filters": "For each point of the schedule and each state: the filter's gain on each output.",
    "moves": "For each point of the schedule and each command: the weights of the signs in its move.",
}[name]) }}
{% endfor %}
static const int rtsid_curve_starts[] = { {{- curve_starts | join(", ") -}} };
static const int rtsid_taps[] = { {{- equations.taps | join(", ") -}} };
static const int rtsid_driven[] = { {{- task.driven | join(", ") -}} };
static const int rtsid_tracked[] = { {{- task.tracked | join(", ") -}} };

static struct {
    int status, fresh;
    float x[RTSID_STATES];
    float past[RTSID_PAST]; /* rows of the inputs' levels, newest first */
    float goals[RTSID_COMMANDS], rises[RTSID_COMMANDS];
} rtsid_state;

static float rtsid_dot(const float *weights, const float *x, int count) {
    float sum = 0.0f;
    for (int i = 0; i < count; i++) sum += RTSID_READ(weights[i]) * x[i];
    return sum;
}

static float rtsid_clamp(float x, float low, float high) {
    return x > high ? high : x >= low ? x : low;
}

static int rtsid_is_finite(float x) {
    return x > -1e38f && x < 1e38f;
}

static float rtsid_in_range(int signal, float x) {
    return rtsid_clamp(x, RTSID_READ(rtsid_ranges[signal][0]), RTSID_READ(rtsid_ranges[signal][1]));
}

/* Along a signal's broken line: from the signal to its level if `from` is 0, and back if it is 1. */
static float rtsid_along(int signal, int from, float x) {
    const float(*point)[2] = rtsid_curves + rtsid_curve_starts[signal];
    const float(*last)[2] = rtsid_curves + rtsid_curve_starts[signal + 1] - 1;
    const int rising = RTSID_READ(last[0][from]) > RTSID_READ(point[0][from]);
    while (point + 1 < last && (x > RTSID_READ(point[1][from])) == rising) point++;
    const float x0 = RTSID_READ(point[0][from]), y0 = RTSID_READ(point[0][1 - from]);
    return y0 + (x - x0) / (RTSID_READ(point[1][from]) - x0) * (RTSID_READ(point[1][1 - from]) - y0);
}

static void rtsid_fill_terms(float *terms) {
    terms[0] = 1.0f;
    for (int i = 0; i < RTSID_STATES; i++) terms[1 + i] = rtsid_state.x[i];
    for (int i = 0; i < {{ equations.taps | length }}; i++) terms[1 + RTSID_STATES + i] = rtsid_state.past[rtsid_taps[i]];
{% if hidden %}
    for (int i = 0; i < {{ hidden }}; i++) {
        const float drive = rtsid_dot(rtsid_drives[i], terms, {{ plain }}), root = (float)sqrtf(1.0f + drive * drive);
        terms[{{ plain }} + i] = RTSID_READ(rtsid_drives[i][{{ plain }}]) > 0.0f ? root - 1.0f : drive / root;
    }
{% endif %}
}

static float rtsid_expected(int output, const float *terms) {
    return rtsid_along(output, 1, rtsid_dot(rtsid_equations[RTSID_STATES + output], terms, RTSID_TERMS));
}

/* Row `row` of a table that has `rows` for each point of the schedule, times x, at a place between two points. */
static float rtsid_scheduled(const float *table, int rows, int row, const float *x, int count, float place) {
{% if points > 1 %}
    const int below = (int)rtsid_clamp(place, 0.0f, {{ points - 2 }}.0f);
    const float first = rtsid_dot(table + (below * rows + row) * count, x, count);
    return first + (place - (float)below) * (rtsid_dot(table + ((below + 1) * rows + row) * count, x, count) - first);
{% else %}
    (void)rows, (void)place; /* this schedule has one point */
    return rtsid_dot(table + row * count, x, count);
{% endif %}
}

/* The rig is taken to rest at its readings, under the safe commands. */
static void rtsid_begin(const float *y, const float *goals) {
    float levels[1 + RTSID_OUTPUTS] = {1.0f};
    for (int i = 0; i < RTSID_OUTPUTS; i++) levels[1 + i] = rtsid_along(i, 0, y[i]);
    for (int i = 0; i < RTSID_STATES; i++) rtsid_state.x[i] = rtsid_dot(rtsid_rest[i], levels, 1 + RTSID_OUTPUTS);
{% for level in law.first_levels %}
    rtsid_state.past[{{ task.driven[loop.index0] }}] = {{ level | number }};
{% endfor %}
    for (int i = RTSID_INPUTS; i < RTSID_PAST; i++) rtsid_state.past[i] = rtsid_state.past[i - RTSID_INPUTS];
    for (int i = 0; i < RTSID_COMMANDS; i++) rtsid_state.goals[i] = goals[i], rtsid_state.rises[i] = 0.0f;
    rtsid_state.fresh = 0;
}

/* Corrects the state by the readings, and returns the place in the schedule. */
static float rtsid_correct(const float *y, float *terms) {
    const float *span = rtsid_ranges[RTSID_OUTPUTS + RTSID_INPUTS], low = RTSID_READ(span[0]);
    float errors[RTSID_OUTPUTS];
    rtsid_fill_terms(terms);
    for (int i = 0; i < RTSID_OUTPUTS; i++) errors[i] = y[i] - rtsid_expected(i, terms);
    const float output = y[{{ task.tracked[0] }}] - errors[{{ task.tracked[0] }}];
    const float place = {{ points - 1 }}.0f * rtsid_clamp((output - low) / (RTSID_READ(span[1]) - low), 0.0f, 1.0f);
    for (int i = 0; i < RTSID_STATES; i++)
        rtsid_state.x[i] += rtsid_scheduled((const float *)rtsid_filters, RTSID_STATES, i, errors, RTSID_OUTPUTS, place);
    return place;
}

/* The lesser of a set-point's last two rises, if they agree: so a ramp has a slope, and a step has none. */
static float rtsid_slope(int i, float goal) {
    const float rise = goal - rtsid_state.goals[i], last = rtsid_state.rises[i];
    rtsid_state.goals[i] = goal, rtsid_state.rises[i] = rise;
    return last > 0.0f ? rtsid_clamp(rise, 0.0f, last) : rtsid_clamp(rise, last, 0.0f);
}

static int rtsid_advance(const float *y, const float *setpoints, const float *measured) {
    float goals[RTSID_COMMANDS], terms[RTSID_TERMS], signs[RTSID_SIGNS], *past = rtsid_state.past;
    for (int i = 0; i < RTSID_OUTPUTS; i++)
        if (rtsid_in_range(i, y[i]) != y[i]) return RTSID_BAD_READING;
{% for i in measured %}
    if (rtsid_in_range(RTSID_OUTPUTS + {{ i }}, measured[{{ loop.index0 }}]) != measured[{{ loop.index0 }}]) return RTSID_BAD_READING;
    past[{{ i }}] = rtsid_along(RTSID_OUTPUTS + {{ i }}, 0, measured[{{ loop.index0 }}]);
{% else %}
    (void)measured;
{% endfor %}
    for (int i = 0; i < RTSID_COMMANDS; i++) {
        if (!rtsid_is_finite(setpoints[i])) return RTSID_BAD_SETPOINT;
        goals[i] = rtsid_in_range(RTSID_OUTPUTS + RTSID_INPUTS + i, setpoints[i]);
    }
    if (rtsid_state.fresh) rtsid_begin(y, goals);
    const float place = rtsid_correct(y, terms);

    rtsid_fill_terms(terms);
    for (int i = 0; i < RTSID_STATES; i++) signs[i] = rtsid_dot(rtsid_equations[i], terms, RTSID_TERMS);
{% if equations.depth > 1 %}
    for (int i = 0; i < RTSID_PAST - RTSID_INPUTS; i++) signs[RTSID_STATES + i] = past[i] - past[i + RTSID_INPUTS];
{% endif %}
    for (int i = 0; i < RTSID_COMMANDS; i++) {
        signs[RTSID_SIGNS - 2 * RTSID_COMMANDS + i] = rtsid_expected(rtsid_tracked[i], terms) - goals[i];
        signs[RTSID_SIGNS - RTSID_COMMANDS + i] = rtsid_slope(i, goals[i]);
    }
    for (int i = 0; i < RTSID_COMMANDS; i++) {
        const float move = rtsid_scheduled((const float *)rtsid_moves, RTSID_COMMANDS, i, signs, RTSID_SIGNS, place);
        if (!rtsid_is_finite(move)) return RTSID_DIVERGED;
        past[rtsid_driven[i]] = rtsid_clamp(past[rtsid_driven[i]] + move, 0.0f, 1.0f);
    }

{% if undelayed %}
    rtsid_fill_terms(terms); /* a command acts within this sample */
    for (int i = 0; i < RTSID_STATES; i++) signs[i] = rtsid_dot(rtsid_equations[i], terms, RTSID_TERMS);
{% endif %}
    for (int i = 0; i < RTSID_STATES; i++) rtsid_state.x[i] += signs[i];
    for (int i = RTSID_PAST - 1; i >= RTSID_INPUTS; i--) past[i] = past[i - RTSID_INPUTS];
    return RTSID_RUNNING;
}

static inline void rtsid_start(void) {
    rtsid_state.status = RTSID_RUNNING, rtsid_state.fresh = 1;
}

static inline int rtsid_step(const float *y, const float *setpoints, const float *measured, float *commands) {
    const float safe[] = RTSID_SAFE;
    if (rtsid_state.status == RTSID_RUNNING) rtsid_state.status = rtsid_advance(y, setpoints, measured);
    for (int i = 0; i < RTSID_COMMANDS; i++) {
        const int signal = RTSID_OUTPUTS + rtsid_driven[i];
        const float command = rtsid_in_range(signal, rtsid_along(signal, 1, rtsid_state.past[rtsid_driven[i]]));
        commands[i] = rtsid_state.status == RTSID_RUNNING ? command : safe[i];
    }
    return rtsid_state.status;
}

#endif
