// A board on a simulated clock, with the habits of native USB in the cores for the UNO R4, the Pico and the Leonardo.
// It is a library for tests/helpers/usb_board.py.
#include <algorithm>
#include <string>

#include "Arduino.h"

void setup();
void loop();

const int CALL_US = 2, IDLE_US = 100, BYTE_US = 87, HUNG_US = 1000000;

struct Board {  // tests/helpers/usb_board.py shares these
    int buffer_size, reports_room, dtr, host_reads, duty, adc_bits, longest_loop_us;
    uint32_t pins_used;
} board;
Stream Serial;

static uint32_t now_us, loop_began_us, wire_free_us;
static std::string incoming, buffered, delivered;

struct Hung {};

static void pass(uint32_t us) {
    now_us += us;
    if (now_us - loop_began_us > HUNG_US) throw Hung();
    for (; board.host_reads && !buffered.empty() && wire_free_us <= now_us; wire_free_us += BYTE_US) {
        delivered += buffered[0];
        buffered.erase(0, 1);
    }
    wire_free_us = std::max(wire_free_us, now_us);
}

static int room() { return pass(CALL_US), board.buffer_size - buffered.size(); }

uint32_t micros() { return pass(CALL_US), now_us; }
void pinMode(uint8_t pin, int) { board.pins_used |= 1u << pin; }
int analogRead(uint8_t) { return (1 << board.adc_bits) * 2 / 5; }
void analogReadResolution(int bits) { board.adc_bits = bits; }
void analogWrite(uint8_t pin, int duty) { pinMode(pin, OUTPUT), board.duty = duty; }

int Stream::available() { return pass(CALL_US), incoming.size(); }
int Stream::availableForWrite() { return board.reports_room ? room() : 0; }

int Stream::read() {
    if (!available() || !board.dtr) return -1;
    const uint8_t byte = incoming[0];
    incoming.erase(0, 1);
    return byte;
}

size_t Stream::write(const uint8_t *bytes, size_t size) {
    if (!board.dtr) return 0;
    for (size_t i = 0; i < size; i++) {
        buffered += bytes[i];
        while (!room()) continue;  // as on a Leonardo, filling the last byte is enough to block
    }
    return size;
}

extern "C" {
void core_start() { setup(); }

bool core_run(uint32_t until_us) try {
    while (now_us < until_us) {
        loop_began_us = now_us;
        loop();
        board.longest_loop_us = std::max<int>(board.longest_loop_us, now_us - loop_began_us);
        pass(IDLE_US);
    }
    return true;
} catch (Hung) {
    return false;
}

void core_receive(const char *bytes, int size) { incoming.append(bytes, size); }

int core_take(char *bytes, int most) {
    const int size = delivered.copy(bytes, most);
    delivered.erase(0, size);
    return size;
}
}
