{# A Jinja template, with the same prefix as controller.h. #}
/* Written by `rtsid export`, which never replaces it. Fill in readSensors and writeActuators, in the model's units.
 * Until then it drives nothing. It starts at power-up, and after a stop it stays safe until the board is reset.
 * It cannot tell a sensor that has failed inside its range: a heater needs a thermal fuse.
 */
#include "{{ header }}"

float setpoints[] = RTSID_SETPOINTS;  /* they may be changed at any time */

/* It must never wait for a sensor, or the last commands stay on. Leave NAN for one that does not answer. */
void readSensors(float *y, float *measured) {
{% for signal in task.rig.outputs %}
    y[{{ loop.index0 }}] = NAN;  /* "{{ signal.name | comment }}", such as analogRead(A{{ loop.index0 }}) */
{% endfor %}
{% for i in measured %}
    measured[{{ loop.index0 }}] = NAN;  /* "{{ task.rig.inputs[i].name | comment }}" */
{% else %}
    (void)measured;
{% endfor %}
}

/* The commands are inside their limits, or at their safe values. */
void writeActuators(const float *commands) {
{% for signal in task.rig.driven %}
    (void)commands[{{ loop.index0 }}];  /* "{{ signal.name | comment }}", such as analogWrite({{ 9 + loop.index0 }}, commands[{{ loop.index0 }}] + 0.5f) */
{% endfor %}
}

const float SAFE_COMMANDS[] = RTSID_SAFE;
uint32_t due_us;
bool stopped;

void stopSafely(const __FlashStringHelper *why) {
    writeActuators(SAFE_COMMANDS);
    stopped = true;
    Serial.print(F("stopped: "));
    Serial.println(why);
}

void setup() {
    /* Set up pins and sensors here. */
    writeActuators(SAFE_COMMANDS);
    Serial.begin(115200);
    rtsid_start();
    due_us = micros();
}

void loop() {
    const int32_t late_us = (int32_t)(micros() - due_us);
    if (stopped || late_us < 0) return;
    if ((uint32_t)late_us > RTSID_PERIOD_US) return stopSafely(F("a sample was missed"));
    due_us += RTSID_PERIOD_US;

    float y[RTSID_OUTPUTS], measured[RTSID_MEASURED + 1], commands[RTSID_COMMANDS];
    for (float &each : y) each = NAN;
    for (float &each : measured) each = NAN;
    readSensors(y, measured);
    switch (rtsid_step(y, setpoints, measured, commands)) {
        case RTSID_RUNNING: return writeActuators(commands);
        case RTSID_BAD_READING: return stopSafely(F("a reading is missing or out of range"));
        case RTSID_BAD_SETPOINT: return stopSafely(F("a set-point is not a number"));
        default: return stopSafely(F("the filter diverged"));
    }
}
