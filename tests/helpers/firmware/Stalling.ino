// A motor that stalls below a duty of 60 and is safe at 0, with the longest greeting and a rate that a test may set.
#include <Rtsid.h>

#ifndef RATE_HZ
#define RATE_HZ 50
#endif

const rtsid_signal signals[] = {
    RTSID_OUTPUT("speed at the longest name", "counts of 10", 0, 1023),
    RTSID_INPUT("pwm", "", 60, 255, 0),
};
Rtsid rig;

void setup() {
    Serial.begin(115200);
    rig.begin(Serial, signals, RATE_HZ, [](float *) {}, [](float *values) { analogWrite(9, values[1]); });
}

void loop() { rig.poll(); }
