/* Arming, the timeout and sampling. All times are differences of uint32_t, so the clock may wrap. */
#include "rtsid_link.h"

#include <string.h>

#include "rtsid_frame.h"

#define PROTOCOL_VERSION 1

enum { GREETING, SAMPLE, ARM, COMMAND, STOP };

static bool is_driven(const rtsid_signal *signal) {
    return signal->role == RTSID_ROLE_INPUT || signal->role == RTSID_ROLE_COMMAND;
}

static void disarm(rtsid_link *link, uint8_t state) {
    const rtsid_signal *signal = link->config.signals;
    for (uint8_t i = 0; i < link->config.count; i++, signal++)
        if (is_driven(signal)) link->values[i] = signal->safe;
    link->state = state;
    link->periods_disarmed = 0;
    link->changed = true;
}

/* Written so that the mean of an input that stays put is exactly its value. */
static void note_changes(rtsid_link *link, uint32_t now_us) {
    for (uint8_t i = 0; i < link->config.count; i++) {
        if (link->held[i] == link->values[i]) continue;
        link->excess[i] += (link->held[i] - link->values[i]) * (float)(now_us - link->sampled_us);
        link->held[i] = link->values[i];
    }
}

static void send_frame(const rtsid_link *link, rtsid_writer *writer) {
    rtsid_write_finish(writer);
    link->config.send(link->config.context, writer->bytes, writer->length);
}

static void send_sample(rtsid_link *link, uint32_t now_us) {
    rtsid_writer writer;
    rtsid_write_start(&writer, 5, SAMPLE);
    rtsid_write_uint(&writer, link->sequence);
    rtsid_write_uint(&writer, now_us);
    rtsid_write_uint(&writer, link->state);
    rtsid_write_array(&writer, link->config.count);
    link->config.measure(link->values);
    const float elapsed_us = (float)(now_us - link->sampled_us);
    for (uint8_t i = 0; i < link->config.count; i++) {
        bool measured = link->config.signals[i].role == RTSID_ROLE_OUTPUT;
        rtsid_write_float(&writer, measured ? link->values[i] : link->held[i] + link->excess[i] / elapsed_us);
        link->held[i] = link->values[i];
        link->excess[i] = 0;
    }
    link->sampled_us = now_us;
    send_frame(link, &writer);
}

static void send_greeting(rtsid_link *link) {
    const rtsid_signal *signal = &link->config.signals[link->next_greeting];
    rtsid_writer writer;
    rtsid_write_start(&writer, 12, GREETING);
    rtsid_write_uint(&writer, PROTOCOL_VERSION);
    rtsid_write_uint(&writer, link->config.period_us);
    rtsid_write_uint(&writer, link->config.timeout_us);
    rtsid_write_uint(&writer, link->config.count);
    rtsid_write_uint(&writer, link->next_greeting);
    rtsid_write_uint(&writer, signal->role);
    rtsid_write_text(&writer, signal->name, RTSID_LONGEST_NAME);
    rtsid_write_text(&writer, signal->unit, RTSID_LONGEST_UNIT);
    rtsid_write_float(&writer, signal->low);
    rtsid_write_float(&writer, signal->high);
    rtsid_write_float(&writer, signal->safe);
    send_frame(link, &writer);
    if (++link->next_greeting == link->config.count) link->next_greeting = 0;
}

/* The safe value may lie outside the limits, as 0 does for a motor that stalls below 60. */
static void clamp(float *value, const rtsid_signal *signal) {
    const float *limit = *value < signal->low ? &signal->low : *value > signal->high ? &signal->high : NULL;
    if (limit && *value != signal->safe) *value = *limit;
}

/* All of a command is taken, or none of it. */
static bool take_values(rtsid_link *link, rtsid_reader *reader) {
    float values[RTSID_MOST_SIGNALS];
    uint8_t left = rtsid_read_array(reader);
    memcpy(values, link->values, sizeof values);
    const rtsid_signal *signal = link->config.signals;
    for (uint8_t i = 0; i < link->config.count; i++, signal++) {
        if (!is_driven(signal)) continue;
        values[i] = rtsid_read_float(reader);
        clamp(&values[i], signal);
        left--;
    }
    if (left || !rtsid_read_done(reader)) return false;
    memcpy(link->values, values, sizeof values);
    return true;
}

static void take_message(rtsid_link *link, rtsid_reader *reader) {
    uint8_t length = rtsid_read_array(reader);
    uint16_t kind = rtsid_read_uint(reader);
    bool allowed = link->state == RTSID_ARMED;
    if (kind == STOP && length == 1 && rtsid_read_done(reader)) {
        disarm(link, RTSID_DISARMED);
        return;
    }
    if (kind == ARM && length == 3) {
        /* It must name a sample sent since the last stop, timeout or reset: a request that lingered cannot arm. */
        uint16_t age = (uint16_t)(link->sequence - rtsid_read_uint(reader));
        allowed = allowed || age < link->periods_disarmed;
    } else if (kind != COMMAND || length != 2) {
        return;
    }
    if (allowed && take_values(link, reader)) {
        link->state = RTSID_ARMED;
        link->changed = true;
    }
}

void rtsid_begin(rtsid_link *link, uint32_t now_us) {
    if (link->config.count > RTSID_MOST_SIGNALS) link->config.count = RTSID_MOST_SIGNALS;
    link->due_us = link->sampled_us = now_us;
    disarm(link, RTSID_DISARMED);
    link->config.drive(link->values);
}

void rtsid_receive(rtsid_link *link, uint8_t byte) {
    if (byte) {
        /* A count one past the buffer marks a frame that is too long. */
        if (link->received < sizeof link->frame) link->frame[link->received] = byte;
        if (link->received <= sizeof link->frame) link->received++;
        return;
    }
    rtsid_reader reader;
    if (link->received <= sizeof link->frame && rtsid_read_start(&reader, link->frame, link->received))
        take_message(link, &reader);
    link->received = 0;
}

void rtsid_hang_up(rtsid_link *link) { link->periods_disarmed = 0; }

void rtsid_poll(rtsid_link *link, uint32_t now_us) {
    if (link->changed) link->commanded_us = now_us;
    if (link->state == RTSID_ARMED && now_us - link->commanded_us >= link->config.timeout_us)
        disarm(link, RTSID_TIMED_OUT);
    if (link->changed) link->config.drive(link->values);
    link->changed = false;
    note_changes(link, now_us);

    bool due = false;
    while (now_us - link->due_us >= link->config.period_us) { /* the host sees a skipped period as a gap */
        link->due_us += link->config.period_us;
        link->sequence++;
        if (link->periods_disarmed < 0x7fff) link->periods_disarmed++;
        due = true;
    }
    if (due) send_sample(link, now_us);

    uint8_t slot = (uint8_t)(now_us >> 16) & 0xfe; /* changes every 131 ms */
    if (link->state != RTSID_ARMED && slot != link->greeted) send_greeting(link);
    link->greeted = slot;
}
