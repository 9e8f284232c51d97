// As much of an Arduino core as the examples use, for this computer. core.cpp has its behaviour.
#pragma once

#include <ctype.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define constrain(value, low, high) ((value) < (low) ? (low) : (value) > (high) ? (high) : (value))
#define IRAM_ATTR
enum { A0 = 100, INPUT_PULLUP, OUTPUT, CHANGE };

uint32_t micros();
void pinMode(uint8_t pin, int mode);
int analogRead(uint8_t pin);
void analogReadResolution(int bits);
void analogWrite(uint8_t pin, int duty);

inline uint32_t millis() { return micros() / 1000; }
inline bool isDigit(int c) { return isdigit(c); }
inline int digitalRead(uint8_t) { return 0; }
inline void digitalWrite(uint8_t, int) {}
inline int digitalPinToInterrupt(int pin) { return pin; }
inline void attachInterrupt(int, void (*)(), int) {}
inline void noInterrupts() {}
inline void interrupts() {}

struct Stream {
    void begin(long) {}
    int available();
    int read();
#ifndef ARDUINO_ARCH_SAM
    int availableForWrite();
#endif
    size_t write(const uint8_t *bytes, size_t size);
    size_t print(const char *text) { return write(reinterpret_cast<const uint8_t *>(text), strlen(text)); }
};
extern Stream Serial;
