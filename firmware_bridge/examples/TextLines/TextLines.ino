// A motor driver on DUTY_PIN and a tachometer on A0, over plain lines of text. It needs no library.
//     rtsid run --port /dev/ttyACM0 --outputs speed --inputs pwm=0:255 --arm --excite
// Nothing in loop() may wait for the host, or the timeout could not act.
const uint32_t PERIOD_US = 20000;
const uint32_t TIMEOUT_MS = 200;  // a host that is killed sends no last command, so the sketch must notice
#if defined(ESP32) || defined(ESP8266)
const uint8_t DUTY_PIN = 4;  // their flash chip is on pins 6 to 11
#else
const uint8_t DUTY_PIN = 9;
#endif

int pwm;
uint32_t commanded_ms, sampled_us;

// A command is a line with one whole number. Serial.parseInt would do, but it can block for a second.
void readCommands() {
    static int number, digits;
    static bool stale;
    for (int waiting = Serial.available(); waiting > 0; waiting--) {
        int c = Serial.read();
        if (c < 0) {  // an UNO R4 or a Pico counts the bytes of a closed port, and gives them to the next host
            stale = true;
            return;
        }
        if (c == '\n' || stale) {
            if (!stale && digits >= 1 && digits <= 3 && number <= 255) {
                pwm = number;
                commanded_ms = millis();
            }
            number = digits = 0;
        } else if (isDigit(c) && digits < 3) {
            number = 10 * number + (c - '0');
            digits++;
        } else if (c != '\r') {
            digits = 4;  // spoils the line
        }
    }
    stale = false;
}

// On native USB, printing more than fits blocks for as long as the host does not read, so such a line is dropped.
void printSample(int speed) {
    static bool reports_room;  // some ports never do, such as an UNO R4 WiFi's
    char line[64];
    int size = snprintf(line, sizeof line, "millis:%lu,speed:%d,pwm:%d\r\n", (unsigned long)millis(), speed, pwm);
    int room = Serial.availableForWrite();
    if (room > size) reports_room = true;
    if (room > size || !reports_room) Serial.print(line);
}

void setup() {
#ifdef ESP32
    analogReadResolution(10);  // 0 to 1023, as on other boards
#endif
    Serial.begin(115200);
}

void loop() {
    readCommands();
    if (millis() - commanded_ms > TIMEOUT_MS) pwm = 0;
    if (micros() - sampled_us < PERIOD_US) return;
    sampled_us += PERIOD_US;

    // Measure, then drive, then print both: the printed input is the one that acts until the next line.
    int speed = analogRead(A0);
    analogWrite(DUTY_PIN, pwm);
    printSample(speed);
}
