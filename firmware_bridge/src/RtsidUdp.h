// rtsid's framed protocol over UDP, as with a WiFiUDP on an ESP32 or a Pico W.
//     rtsid run --port udp://HOST:PORT --protocol framed
#ifndef RTSID_UDP_H
#define RTSID_UDP_H

#include <Udp.h>

#include "Rtsid.h"

// It has the calls of Rtsid, and answers whoever wrote to it last. While it is armed, it hears no one else.
class RtsidUdp : public RtsidBase {
  public:
    template <size_t count>
    void begin(UDP &udp, const rtsid_signal (&signals)[count], float rate_hz, rtsid_handler *measure,
               rtsid_handler *drive, uint32_t timeout_us = RTSID_TIMEOUT_US) {
        RTSID_NEEDS_REAL_PINS(count);
        udp_ = &udp;
        configure(signals, rate_hz, measure, drive, timeout_us, send, this);
        rtsid_begin(&link_, micros());
    }

    void poll() {
        // So many at most, or a flood would hold off the timeout.
        for (uint8_t left = 8; left && udp_->parsePacket() > 0; left--) {
            uint8_t datagram[RTSID_LONGEST_DATAGRAM];
            const int size = udp_->read(datagram, sizeof datagram);
            while (udp_->read() >= 0) {}  // an ESP32 gives no new datagram until this one is read
            if (size <= 0 || (armed() && !(udp_->remoteIP() == host_ && udp_->remotePort() == host_port_))) continue;
            host_ = udp_->remoteIP();
            host_port_ = udp_->remotePort();
            rtsid_receive_datagram(&link_, datagram, size);
        }
        rtsid_poll(&link_, micros());
    }

  private:
    static void send(void *context, const uint8_t *bytes, uint8_t size) {
        RtsidUdp *self = static_cast<RtsidUdp *>(context);
        if (!self->host_port_ || !self->udp_->beginPacket(self->host_, self->host_port_)) return;
        self->udp_->write(bytes, size);
        self->udp_->endPacket();
    }

    UDP *udp_ = nullptr;
    IPAddress host_;
    uint16_t host_port_ = 0;
};

#endif
