// A motor's own speed controller: a driver on DUTY_PIN and a tachometer on A0. The host gives only the set-point.
// With the next line it runs against a twin of the motor, and neither reads nor drives a pin:
// #define RTSID_TWIN
//     rtsid emulate motor.model --board /dev/ttyACM0 --set set_point=400 --seconds 5
#include <Rtsid.h>

const float RATE_HZ = 50, KP = 0.3, KI = 1.5, KD = 0;
#if defined(ESP32) || defined(ESP8266)
const uint8_t DUTY_PIN = 4;  // their flash chip is on pins 6 to 11
#else
const uint8_t DUTY_PIN = 9;
#endif

enum { VELOCITY, DUTY, SET_POINT };
const rtsid_signal signals[] = {
    RTSID_OUTPUT("speed", "", 0, 1023),
    RTSID_OBSERVED("pwm", ""),
    RTSID_COMMAND("set_point", "", 0, 900, 0),
};
RtsidController rig;

void measure(float *values) { values[VELOCITY] = analogRead(A0); }

void control(float *values) {
    static float integral, last_speed;
    const float speed = values[VELOCITY], error = values[SET_POINT] - speed;
    integral = values[SET_POINT] > 0 ? constrain(integral + KI * error / RATE_HZ, 0, 255) : 0;
    const float wanted = KP * error + integral - KD * (speed - last_speed) * RATE_HZ;
    last_speed = speed;
    values[DUTY] = values[SET_POINT] > 0 ? int(constrain(wanted, 0, 255) + 0.5f) : 0;
}

void drive(float *values) { analogWrite(DUTY_PIN, values[DUTY]); }

void setup() {
#ifdef ESP32
    analogReadResolution(10);  // 0 to 1023, as on other boards
#endif
    Serial.begin(115200);
    rig.begin(Serial, signals, RATE_HZ, measure, control, drive);
}

void loop() { rig.poll(); }
