/* The board's side of rtsid's framed protocol (docs/protocol.md). Plain C99, no heap, no waiting. */
#ifndef RTSID_LINK_H
#define RTSID_LINK_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RTSID_MOST_SIGNALS 8
#define RTSID_LONGEST_NAME 24 /* bytes; longer names and units are cut */
#define RTSID_LONGEST_UNIT 12
#define RTSID_LONGEST_DATAGRAM 72 /* a stamp and the longest request to arm */
#define RTSID_TIMEOUT_US 100000UL

enum { RTSID_ROLE_OUTPUT, RTSID_ROLE_INPUT, RTSID_ROLE_OBSERVED, RTSID_ROLE_COMMAND };
enum { RTSID_DISARMED, RTSID_ARMED, RTSID_TIMED_OUT };

typedef struct {
    uint8_t role;
    const char *name, *unit;
    float low, high, safe;
} rtsid_signal;

/* What the rig measures. The host stops a run if it leaves low..high; either may be infinite. */
#define RTSID_OUTPUT(name, unit, low, high) {RTSID_ROLE_OUTPUT, name, unit, low, high, 0}
/* What the host drives. It is at `safe` unless armed, and otherwise at `safe` or inside low..high. */
#define RTSID_INPUT(name, unit, low, high, safe) {RTSID_ROLE_INPUT, name, unit, low, high, safe}
/* An input that the sketch sets by itself, such as the output of its own controller. */
#define RTSID_OBSERVED(name, unit) {RTSID_ROLE_OBSERVED, name, unit, -INFINITY, INFINITY, 0}
/* Driven like an input, but left out of the model: that controller's set-point, or dither for it. */
#define RTSID_COMMAND(name, unit, low, high, safe) {RTSID_ROLE_COMMAND, name, unit, low, high, safe}

/* Gets one value for each signal, in the order of their table. */
typedef void rtsid_handler(float *values);

typedef struct {
    const rtsid_signal *signals;
    uint8_t count;
    uint32_t period_us;     /* from 1000 to 10,000,000 */
    uint32_t timeout_us;    /* RTSID_TIMEOUT_US, unless the program must block for longer than that */
    rtsid_handler *measure; /* fills in the outputs, once a period */
    rtsid_handler *drive;   /* sets the actuators; if it rounds a value, it writes that back */
    /* Gets one frame, whose bytes do not last. It drops them rather than wait for a host that does not read. */
    void (*send)(void *context, const uint8_t *bytes, uint8_t size);
    void *context;
} rtsid_config;

typedef struct {
    rtsid_config config;              /* the program fills this in before rtsid_begin */
    float values[RTSID_MOST_SIGNALS]; /* the sketch may set an observed input here at any time */
    uint8_t state;

    /* The rest is private. */
    float held[RTSID_MOST_SIGNALS];   /* `values` when last looked at */
    float excess[RTSID_MOST_SIGNALS]; /* the integral of (input - held) since the last sample */
    uint32_t due_us, sampled_us, commanded_us;
    uint16_t sequence, periods_disarmed, stamp;
    uint8_t greeted, next_greeting, received;
    bool changed;
    uint8_t frame[9 + 5 * RTSID_MOST_SIGNALS];
} rtsid_link;

/* Starts disarmed, and drives the safe values. All but `config` must be zero, as in a static variable. */
void rtsid_begin(rtsid_link *link, uint32_t now_us);

/* Give it every byte that has arrived, then call rtsid_poll. Neither may be called from an interrupt. */
void rtsid_receive(rtsid_link *link, uint8_t byte);

/* For a port that keeps unread bytes when the host closes it: a request to arm among them will be refused. */
void rtsid_hang_up(rtsid_link *link);

/* Applies the newest command or the timeout, and sends a sample when one is due. Call it as often as you can. */
void rtsid_poll(rtsid_link *link, uint32_t now_us);

/* In place of rtsid_receive, for UDP and the like. It drops a command that is late, overtaken or replayed. */
void rtsid_receive_datagram(rtsid_link *link, const uint8_t *bytes, uint8_t size);

/* In place of rtsid_begin, rtsid_receive and rtsid_poll, while the host plays the rig. `control` gets each of the twin's
 * samples, and sets the observed inputs. `measure` and `drive` are never called. */
void rtsid_twin_begin(rtsid_link *link);
void rtsid_twin_receive(rtsid_link *link, uint8_t byte, rtsid_handler *control);
void rtsid_twin_poll(rtsid_link *link, uint32_t now_us);

#ifdef __cplusplus
}
#endif

#endif
