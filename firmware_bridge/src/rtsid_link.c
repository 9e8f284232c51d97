/* Arming, the timeout and sampling. All times are differences of uint32_t, so the clock may wrap. */
#include "rtsid_link.h"

#include <string.h>

#include "rtsid_frame.h"

#define PROTOCOL_VERSION 1

enum { GREETING, SAMPLE, ARM, COMMAND, STOP, STAMP, TWIN_SAMPLE, TWIN_ANSWER };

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

/* True if the byte ends a sound frame, which `reader` then holds. */
static bool take_byte(rtsid_link *link, uint8_t byte, rtsid_reader *reader) {
    const uint8_t received = link->received;
    if (byte) {
        /* A count one past the buffer marks a frame that is too long. */
        if (received < sizeof link->frame) link->frame[received] = byte;
        if (received <= sizeof link->frame) link->received++;
        return false;
    }
    link->received = 0;
    return received <= sizeof link->frame && rtsid_read_start(reader, link->frame, received);
}

/* True once in 131 ms. */
static bool time_to_greet(rtsid_link *link, uint32_t now_us) {
    const uint8_t before = link->greeted;
    link->greeted = (uint8_t)(now_us >> 16) & 0xfe;
    return link->greeted != before;
}

void rtsid_receive(rtsid_link *link, uint8_t byte) {
    rtsid_reader reader;
    if (take_byte(link, byte, &reader)) take_message(link, &reader);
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

    if (time_to_greet(link, now_us) && link->state != RTSID_ARMED) send_greeting(link);
}

/* It must answer a sample from within the timeout, and while armed count on from the last one that was taken. */
static bool take_stamp(rtsid_link *link, rtsid_reader *reader) {
    const uint16_t age = (uint16_t)(link->sequence - rtsid_read_uint(reader)), count = rtsid_read_uint(reader);
    const bool newer = link->state != RTSID_ARMED || (uint16_t)(count - link->stamp - 1) < 0x7fff;
    if (!rtsid_read_done(reader) || !newer || age > link->config.timeout_us / link->config.period_us + 1) return false;
    link->stamp = count;
    return true;
}

void rtsid_receive_datagram(rtsid_link *link, const uint8_t *bytes, uint8_t size) {
    bool fresh = false;
    for (link->received = 0; size--;) {
        rtsid_reader reader;
        if (!take_byte(link, *bytes++, &reader)) continue;
        rtsid_reader whole = reader;
        const uint8_t length = rtsid_read_array(&reader);
        const uint16_t kind = rtsid_read_uint(&reader);
        if (fresh || kind == STOP) take_message(link, &whole);
        fresh = kind == STAMP && length == 3 && take_stamp(link, &reader);
    }
}

static void send_answer(rtsid_link *link) {
    rtsid_writer writer;
    rtsid_write_start(&writer, 3, TWIN_ANSWER);
    rtsid_write_uint(&writer, link->sequence);
    rtsid_write_array(&writer, link->config.count);
    for (uint8_t i = 0; i < link->config.count; i++) rtsid_write_float(&writer, link->values[i]);
    send_frame(link, &writer);
}

void rtsid_twin_begin(rtsid_link *link) {
    if (link->config.count > RTSID_MOST_SIGNALS) link->config.count = RTSID_MOST_SIGNALS;
    disarm(link, RTSID_DISARMED);
    link->changed = false;
}

void rtsid_twin_receive(rtsid_link *link, uint8_t byte, rtsid_handler *control) {
    rtsid_reader reader;
    float values[RTSID_MOST_SIGNALS];
    if (!take_byte(link, byte, &reader) || rtsid_read_array(&reader) != 3 || rtsid_read_uint(&reader) != TWIN_SAMPLE)
        return;
    const uint16_t step = rtsid_read_uint(&reader);
    if (rtsid_read_array(&reader) != link->config.count) return;
    for (uint8_t i = 0; i < link->config.count; i++) {
        const rtsid_signal *signal = &link->config.signals[i];
        values[i] = rtsid_read_float(&reader);
        if (is_driven(signal)) clamp(&values[i], signal);
        if (signal->role == RTSID_ROLE_OBSERVED) values[i] = link->values[i];
    }
    if (!rtsid_read_done(&reader)) return;
    if (step != link->sequence) { /* a sample that comes again, since its answer was lost, is only answered again */
        memcpy(link->values, values, link->config.count * sizeof *values);
        link->sequence = step;
        link->state = RTSID_ARMED;
        control(link->values);
    }
    link->changed = true;
    send_answer(link);
}

void rtsid_twin_poll(rtsid_link *link, uint32_t now_us) {
    if (link->changed) link->commanded_us = now_us;
    link->changed = false;
    if (now_us - link->commanded_us >= link->config.period_us + link->config.timeout_us) link->state = RTSID_DISARMED;
    if (time_to_greet(link, now_us) && link->state != RTSID_ARMED) {
        send_greeting(link);
        send_answer(link);
    }
}
