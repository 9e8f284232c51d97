// A motor driver on pin 9 and a tachometer on A0.
//     rtsid run --port /dev/ttyACM0 --arm --excite
#include <Rtsid.h>

enum { SPEED, DUTY };
const rtsid_signal signals[] = {
    RTSID_OUTPUT("speed", "", 0, 1023),
    RTSID_INPUT("pwm", "", 0, 255, 0),
};
Rtsid rig;

void measure(float *values) { values[SPEED] = analogRead(A0); }

void drive(float *values) {
    uint8_t duty = values[DUTY] + 0.5f;
    analogWrite(9, duty);
    values[DUTY] = duty;  // the model learns from what was really applied
}

void setup() {
    Serial.begin(115200);
    rig.begin(Serial, signals, 50, measure, drive);
}

void loop() { rig.poll(); }
