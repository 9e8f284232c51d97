// A motor driver on DUTY_PIN and a tachometer on A0.
//     rtsid run --port /dev/ttyACM0 --arm --excite
#include <Rtsid.h>

#if defined(ESP32) || defined(ESP8266)
const uint8_t DUTY_PIN = 4;  // their flash chip is on pins 6 to 11
#else
const uint8_t DUTY_PIN = 9;
#endif

enum { VELOCITY, DUTY };
const rtsid_signal signals[] = {
    RTSID_OUTPUT("speed", "", 0, 1023),
    RTSID_INPUT("pwm", "", 0, 255, 0),
};
Rtsid rig;

void measure(float *values) { values[VELOCITY] = analogRead(A0); }

void drive(float *values) {
    uint8_t duty = values[DUTY] + 0.5f;
    analogWrite(DUTY_PIN, duty);
    values[DUTY] = duty;  // the model learns from what was really applied
}

void setup() {
#ifdef ESP32
    analogReadResolution(10);  // 0 to 1023, as on other boards
#endif
    Serial.begin(115200);
    rig.begin(Serial, signals, 50, measure, drive);
}

void loop() { rig.poll(); }
