// A rig that holds itself with its own PID at 200 Hz: a driver on DUTY_PIN and a sensor on A0.
// The host only adds dither, and the model is learned from the duty that really went out.
// Safe means no dither. The PID runs from power-up and never stops, or a balancing rig would fall.
// The first program to open the port after the cable goes in resets an Uno: run `rtsid probe PORT`, then stand it up.
//     rtsid run --port /dev/ttyACM0 --arm --excite
#include <Rtsid.h>

const float SET_POINT = 500, KP = 0.25, KI = 1.5, KD = 0;
const uint32_t PID_PERIOD_US = 5000;
#if defined(ESP32) || defined(ESP8266)
const uint8_t DUTY_PIN = 4;  // their flash chip is on pins 6 to 11
#else
const uint8_t DUTY_PIN = 9;
#endif

enum { VELOCITY, DUTY, DITHER };
const rtsid_signal signals[] = {
    RTSID_OUTPUT("speed", "", 0, 1023),
    RTSID_OBSERVED("pwm", ""),
    RTSID_COMMAND("dither", "", -60, 60, 0),
};
Rtsid rig;

void measure(float *values) { values[VELOCITY] = analogRead(A0); }

void drive(float *) {}  // the PID picks the dither up at its next step

void stepPid() {
    static float integral, last_speed;
    const float dt = PID_PERIOD_US * 1e-6f, speed = analogRead(A0), error = SET_POINT - speed;
    integral = constrain(integral + KI * error * dt, 0, 255);
    float wanted = KP * error + integral - KD * (speed - last_speed) / dt + rig[DITHER];
    last_speed = speed;
    int duty = constrain(wanted, 0, 255) + 0.5f;
    analogWrite(DUTY_PIN, duty);
    rig[DUTY] = duty;  // each sample carries the mean over its period
}

void setup() {
#ifdef ESP32
    analogReadResolution(10);  // 0 to 1023, as on other boards
#endif
    Serial.begin(115200);
    rig.begin(Serial, signals, 50, measure, drive);
}

void loop() {
    static uint32_t stepped_us;
    if (micros() - stepped_us >= PID_PERIOD_US) {
        stepped_us += PID_PERIOD_US;
        stepPid();
    }
    rig.poll();
}
