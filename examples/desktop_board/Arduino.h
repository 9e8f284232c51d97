// Runs a sketch on this computer, for a test against a twin (docs/guides/firmware.md). Its serial port is a
// pseudo-terminal, under the name that the program is given. Its pins do nothing. Add what else your sketch calls.
#pragma once

#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define constrain(value, low, high) ((value) < (low) ? (low) : (value) > (high) ? (high) : (value))
enum { INPUT, OUTPUT, INPUT_PULLUP, LOW = 0, HIGH = 1, A0 = 14 };

inline void pinMode(uint8_t, int) {}
inline int digitalRead(uint8_t) { return LOW; }
inline void digitalWrite(uint8_t, int) {}
inline int analogRead(uint8_t) { return 0; }
inline void analogWrite(uint8_t, int) {}

inline uint64_t clock_us() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}
inline uint32_t micros() { return clock_us(); }
inline uint32_t millis() { return clock_us() / 1000; }

struct Stream {
    int terminal;

    void begin(long) {}
    int available() {
        int count;
        return ioctl(terminal, FIONREAD, &count) ? 0 : count;
    }
    int read() {
        uint8_t byte;
        return ::read(terminal, &byte, 1) == 1 ? byte : -1;
    }
    bool write(const uint8_t *bytes, size_t size) { return ::write(terminal, bytes, size) > 0; }
} Serial;

void setup();
void loop();

static const char *port_name;

// A link that was left behind would lead to whichever terminal next gets its number.
static void remove_port() {
    struct stat found;
    if (!lstat(port_name, &found) && S_ISLNK(found.st_mode)) unlink(port_name);
}

static void finish(int) { remove_port(), _exit(0); }

int main(int count, char **arguments) {
    if (count != 2) return fprintf(stderr, "Give a name for the port, as in: %s ./board\n", arguments[0]), 2;
    const char *name = port_name = arguments[1];
    Serial.terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
    if (Serial.terminal < 0 || unlockpt(Serial.terminal)) return perror("pseudo-terminal"), 1;

    termios raw;  // or the terminal would echo the sketch's frames back to it
    tcgetattr(Serial.terminal, &raw);
    cfmakeraw(&raw);
    tcsetattr(Serial.terminal, TCSANOW, &raw);
    open(ptsname(Serial.terminal), O_RDWR | O_NOCTTY);  // held open, or poll() would not wait between two hosts

    remove_port();  // an earlier run's
    signal(SIGTERM, finish), signal(SIGINT, finish), signal(SIGHUP, finish);
    if (symlink(ptsname(Serial.terminal), name)) return perror(name), 1;

    setup();
    for (pollfd input = {Serial.terminal, POLLIN, 0};; poll(&input, 1, 1)) loop();
}
