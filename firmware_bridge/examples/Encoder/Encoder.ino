// A motor on an H-bridge (PWM and direction) with a quadrature encoder.
//     rtsid run --port /dev/ttyACM0 --outputs speed --arm --track speed=1000
//     rtsid run --port /dev/ttyACM0 --outputs position --arm --track position=2000
#include <Rtsid.h>

const float RATE_HZ = 50;
#if defined(CONFIG_IDF_TARGET_ESP32) || defined(ESP8266)  // pin 3 is their serial port, and 6 to 11 their flash chip
const uint8_t CHANNEL_A = 13, CHANNEL_B = 14, REVERSE_PIN = 5, DUTY_PIN = 4;
#elif defined(ESP32)  // on its later chips, pins 2, 3, 8 and 9 choose how it boots
const uint8_t CHANNEL_A = 6, CHANNEL_B = 7, REVERSE_PIN = 5, DUTY_PIN = 4;
#else
const uint8_t CHANNEL_A = 2, CHANNEL_B = 3, REVERSE_PIN = 8, DUTY_PIN = 9;
#endif

enum { POSITION, VELOCITY, DUTY };
const rtsid_signal signals[] = {
    RTSID_OUTPUT("position", "counts", -INFINITY, INFINITY),  // a float counts exactly up to 16 million
    RTSID_OUTPUT("speed", "counts/s", -INFINITY, INFINITY),
    RTSID_INPUT("pwm", "", -255, 255, 0),
};
Rtsid rig;
volatile int32_t counts;

#ifdef ESP8266
void IRAM_ATTR onEdge();  // it refuses a handler that is in flash
#endif
void onEdge() { counts = counts + (digitalRead(CHANNEL_A) != digitalRead(CHANNEL_B) ? 1 : -1); }

void measure(float *values) {
    static int32_t before;
    noInterrupts();  // four bytes are not read at once
    int32_t now = counts;
    interrupts();
    values[POSITION] = now;
    values[VELOCITY] = (now - before) * RATE_HZ;
    before = now;
}

void drive(float *values) {
    int duty = lround(values[DUTY]);
    digitalWrite(REVERSE_PIN, duty < 0);
    analogWrite(DUTY_PIN, abs(duty));
    values[DUTY] = duty;
}

void setup() {
    pinMode(CHANNEL_A, INPUT_PULLUP);
    pinMode(CHANNEL_B, INPUT_PULLUP);
    pinMode(REVERSE_PIN, OUTPUT);
    attachInterrupt(digitalPinToInterrupt(CHANNEL_A), onEdge, CHANGE);
    Serial.begin(115200);
    rig.begin(Serial, signals, RATE_HZ, measure, drive);
}

void loop() { rig.poll(); }
