// rtsid's framed protocol on an Arduino serial port. See examples/Motor.
#ifndef RTSID_ARDUINO_H
#define RTSID_ARDUINO_H

#include <Arduino.h>

#include "rtsid_link.h"

#ifdef RTSID_TWIN
#define RTSID_NEEDS_REAL_PINS(count) static_assert(!count, "only an RtsidController can run with RTSID_TWIN")
#else
#define RTSID_NEEDS_REAL_PINS(count)
#endif

// What a link has, whatever carries its frames.
class RtsidBase {
  public:
    bool armed() const { return link_.state == RTSID_ARMED; }

    // A signal's value, by its place in the table.
    float &operator[](uint8_t index) { return link_.values[index]; }

  protected:
    template <size_t count>
    void configure(const rtsid_signal (&signals)[count], float rate_hz, rtsid_handler *measure, rtsid_handler *drive,
                   uint32_t timeout_us, void (*send)(void *, const uint8_t *, uint8_t), void *context) {
        static_assert(count <= RTSID_MOST_SIGNALS, "rtsid carries at most 8 signals");
        // A period of 0 would hang poll(). These bounds are wider than the host's, so that it names a wrong rate.
        const uint32_t period_us = 1e6f / constrain(rate_hz, 0.01f, 10000.0f) + 0.5f;
        link_.config = {signals, count, period_us, timeout_us, measure, drive, send, context};
    }

    rtsid_link link_ = {};
};

class Rtsid : public RtsidBase {
  public:
    // Starts disarmed, and calls `drive` with the safe values. The rate is from 0.1 to 1000 Hz.
    template <size_t count>
    void begin(Stream &port, const rtsid_signal (&signals)[count], float rate_hz, rtsid_handler *measure,
               rtsid_handler *drive, uint32_t timeout_us = RTSID_TIMEOUT_US) {
        RTSID_NEEDS_REAL_PINS(count);
        port_ = &port;
        configure(signals, rate_hz, measure, drive, timeout_us, send, this);
        rtsid_begin(&link_, micros());
    }

    // Call it from loop(), and never delay() there: the timeout is checked here.
    void poll() {
        for (int waiting = port_->available(); waiting > 0; waiting--) {
            const int next = port_->read();
            if (next < 0) {  // an UNO R4 or a Pico counts the bytes of a closed port, and gives them to the next host
                rtsid_hang_up(&link_);
                break;
            }
            rtsid_receive(&link_, next);
        }
        rtsid_poll(&link_, micros());
    }

  protected:
    // Longer than a byte at 4800 baud and than a USB frame, so a port that stays full this long has no reader.
    static const uint16_t STALL_US = 3000;

    // UNKNOWN: the port has never reported room. Some cannot, such as an UNO R4 WiFi's, and are written to regardless.
    enum Flow : uint8_t { UNKNOWN, FLOWING, STALLED };

    static void send(void *context, const uint8_t *bytes, uint8_t size) {
        Rtsid *self = static_cast<Rtsid *>(context);
#if defined(__AVR__) && !defined(USBCON)
        self->port_->write(bytes, size);  // this chip has only UARTs, which empty whether or not the host reads
#else
        self->write_what_fits(bytes, size);
#endif
    }

    // The Stream of some cores, such as the Due's, has no availableForWrite.
    template <class Port>
    static auto room_in(Port *port) -> decltype(int(port->availableForWrite())) { return port->availableForWrite(); }
    static int room_in(void *) { return 0; }

    // On native USB, writing more than fits blocks for as long as the host does not read.
    void write_what_fits(const uint8_t *bytes, uint8_t size) {
        for (uint16_t moved_us = micros(); size;) {
            const int room = room_in(port_) - 1;  // a Leonardo also blocks when its last byte is filled
            const uint16_t now_us = micros();
            uint8_t piece = size;
            if (room > 0) {
                flow_ = FLOWING;
                if (room < piece) piece = room;
            } else if (flow_ != UNKNOWN) {
                if (flow_ == FLOWING && uint16_t(now_us - moved_us) < STALL_US) continue;
                flow_ = STALLED;
                return;
            }
            port_->write(bytes, piece);
            bytes += piece;
            size -= piece;
            moved_us = now_us;
        }
    }

    Stream *port_ = nullptr;
    Flow flow_ = UNKNOWN;
};

// For a sketch with a controller of its own. Each period it calls `measure`, `control` and `drive`. If RTSID_TWIN is
// defined before this file is included, it calls only `control`, on the readings of a twin that the host plays.
class RtsidController : public Rtsid {
  public:
    template <size_t count>
    void begin(Stream &port, const rtsid_signal (&signals)[count], float rate_hz, rtsid_handler *measure,
               rtsid_handler *control, rtsid_handler *drive, uint32_t timeout_us = RTSID_TIMEOUT_US) {
#ifdef RTSID_TWIN
        (void)measure, (void)drive;
        port_ = &port;
        configure(signals, rate_hz, nullptr, nullptr, timeout_us, send, static_cast<Rtsid *>(this));
        rtsid_twin_begin(&link_);
        steps().control = control;
#else
        steps() = {measure, control, drive};
        Rtsid::begin(port, signals, rate_hz, step, drive, timeout_us);
#endif
    }

#ifdef RTSID_TWIN
    void poll() {
        for (int waiting = port_->available(), next; waiting > 0 && (next = port_->read()) >= 0; waiting--)
            rtsid_twin_receive(&link_, next, steps().control);
        rtsid_twin_poll(&link_, micros());
    }
#endif

  private:
    struct Steps {
        rtsid_handler *measure, *control, *drive;
    };

    // A handler has no context, so a sketch has one controller.
    static Steps &steps() {
        static Steps kept;
        return kept;
    }

    static void step(float *values) {
        steps().measure(values);
        steps().control(values);
        steps().drive(values);
    }
};

#endif
