// rtsid's framed protocol on an Arduino serial port. See examples/Motor.
#ifndef RTSID_ARDUINO_H
#define RTSID_ARDUINO_H

#include <Arduino.h>

#include "rtsid_link.h"

class Rtsid {
  public:
    // Starts disarmed, and calls `drive` with the safe values. The rate is from 0.1 to 1000 Hz.
    template <size_t count>
    void begin(Stream &port, const rtsid_signal (&signals)[count], float rate_hz, rtsid_handler *measure,
               rtsid_handler *drive, uint16_t timeout_ms = RTSID_TIMEOUT_MS) {
        static_assert(count <= RTSID_MOST_SIGNALS, "rtsid carries at most 8 signals");
        const uint32_t period_us = 1e6f / rate_hz + 0.5f;
        const rtsid_config config = {signals, count, period_us, timeout_ms, measure, drive, send, &port};
        rtsid_begin(&link_, &config, micros());
    }

    // Call it from loop(), and never delay() there: the timeout is checked here.
    void poll() {
        Stream *port = static_cast<Stream *>(link_.config.context);
        const uint32_t now_us = micros();
        for (int waiting = port->available(); waiting > 0; waiting--) rtsid_receive(&link_, port->read(), now_us);
        rtsid_poll(&link_, now_us);
    }

    bool armed() const { return link_.state == RTSID_ARMED; }

    // A signal's value, by its place in the table.
    float &operator[](uint8_t index) { return link_.values[index]; }

  private:
    static void send(void *port, uint8_t byte) { static_cast<Stream *>(port)->write(byte); }

    rtsid_link link_;
};

#endif
