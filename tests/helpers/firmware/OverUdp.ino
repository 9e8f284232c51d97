// The motor behind RtsidUdp. The serial port stands in for the network: a datagram comes as its sender's port, its
// length and its bytes.
#include <RtsidUdp.h>

struct SerialUdp : UDP {
    uint8_t sender = 0, left = 0;

    int parsePacket() override {
        if (!Serial.available()) return 0;
        sender = next();
        return left = next();
    }
    int read() override { return left ? (left--, next()) : -1; }
    int read(unsigned char *bytes, size_t most) override {
        size_t size = 0;
        while (size < most && left) bytes[size++] = read();
        return size;
    }
    size_t write(const uint8_t *bytes, size_t size) override { return Serial.write(bytes, size); }
    IPAddress remoteIP() override { return IPAddress(127, 0, 0, 1); }
    uint16_t remotePort() override { return sender; }

    uint8_t begin(uint16_t) override { return 1; }
    void stop() override {}
    int beginPacket(IPAddress, uint16_t) override { return 1; }
    int beginPacket(const char *, uint16_t) override { return 1; }
    int endPacket() override { return 1; }
    size_t write(uint8_t byte) override { return write(&byte, 1); }
    int available() override { return left; }
    int read(char *, size_t) override { return 0; }
    int peek() override { return -1; }
    void flush() override {}

    static uint8_t next() {
        while (!Serial.available()) {}
        return Serial.read();
    }
} network;

const rtsid_signal signals[] = {RTSID_OUTPUT("speed", "", 0, 1023), RTSID_INPUT("pwm", "", 0, 255, 0)};
RtsidUdp rig;

void setup() {
    Serial.begin(115200);
    rig.begin(network, signals, 50, [](float *v) { v[0] = analogRead(A0); }, [](float *v) { analogWrite(9, v[1]); });
}

void loop() { rig.poll(); }
