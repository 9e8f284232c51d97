/* The bridge on this computer: a library for the tests, or a program that feeds it its standard input. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "rtsid_frame.h"
#include "rtsid_link.h"

static const rtsid_signal signals[] = {
    RTSID_OUTPUT("speed", "rpm", -INFINITY, 900),
    RTSID_INPUT("pwm", "", 0, 255, 0),
    RTSID_INPUT("trim, at the longest name allowed", "volts at the motor", -1.5f, 1.5f, 0.25f),
    RTSID_OUTPUT("a name of more than 24 \xc2\xb5 bytes", "a unit that is too long", 0, 1),
};
static rtsid_link link;
float measured, driven[2];
uint8_t sent[1 << 16];
int sent_size, drives;

static void measure(float *values) { values[0] = measured; }

static void drive(float *values) {
    assert(values[1] >= 0 && values[1] <= 255 && values[2] >= -1.5f && values[2] <= 1.5f);
    memcpy(driven, values + 1, sizeof driven);
    drives++;
}

static void send(void *context, const uint8_t *bytes, uint8_t size) {
    (void)context;
    assert(size <= sizeof((rtsid_writer *)0)->bytes);
    while (size--) sent[sent_size++ % (int)sizeof sent] = *bytes++;
}

void begin(uint32_t period_us, uint32_t now_us) {
    const rtsid_config config = {signals, 4, period_us, RTSID_TIMEOUT_US, measure, drive, send, NULL};
    memset(&link, 0, sizeof link);
    link.config = config;
    sent_size = 0;
    rtsid_begin(&link, now_us);
    rtsid_poll(&link, now_us);
}

void exchange(const uint8_t *bytes, int size, uint32_t now_us) {
    while (size--) rtsid_receive(&link, *bytes++);
    rtsid_poll(&link, now_us);
}

void exchange_datagram(const uint8_t *bytes, int size, uint32_t now_us) {
    rtsid_receive_datagram(&link, bytes, (uint8_t)size);
    rtsid_poll(&link, now_us);
}

/* Kept armed, which is when damage can do most. Prints how many commands it took that were not (100, 1). */
int main(void) {
    int wrong = 0;
    begin(100000, 0x70000000);
    exchange(NULL, 0, 0xf0000000); /* the longest greetings and samples, with the largest numbers */
    for (uint32_t step = 1; step < 9; step++) exchange(NULL, 0, 0xf0000000 + (step << 17));
    for (int next; (next = getchar()) != EOF;) {
        uint8_t byte = (uint8_t)next;
        int before = drives;
        link.state = RTSID_ARMED;
        rtsid_receive(&link, byte);
        if (!byte) rtsid_poll(&link, 0xf0100000);
        wrong += drives != before && link.state == RTSID_ARMED && (driven[0] != 100 || driven[1] != 1);
    }
    printf("%d\n", wrong);
    return 0;
}
