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
               rtsid_handler *drive, uint32_t timeout_us = RTSID_TIMEOUT_US) {
        static_assert(count <= RTSID_MOST_SIGNALS, "rtsid carries at most 8 signals");
        const uint32_t period_us = 1e6f / rate_hz + 0.5f;
        link_.config = {signals, count, period_us, timeout_us, measure, drive, send, &port};
        rtsid_begin(&link_, micros());
    }

    // Call it from loop(), and never delay() there: the timeout is checked here.
    void poll() {
        Stream *port = static_cast<Stream *>(link_.config.context);
        for (int waiting = port->available(); waiting > 0; waiting--) rtsid_receive(&link_, port->read());
        rtsid_poll(&link_, micros());
    }

    bool armed() const { return link_.state == RTSID_ARMED; }

    // A signal's value, by its place in the table.
    float &operator[](uint8_t index) { return link_.values[index]; }

  private:
    static void send(void *port, const uint8_t *bytes, uint8_t size) { static_cast<Stream *>(port)->write(bytes, size); }

    rtsid_link link_ = {};
};

#endif
