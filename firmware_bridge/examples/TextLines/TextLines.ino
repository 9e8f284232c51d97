// A motor driver on pin 9 and a tachometer on A0, over plain lines of text. It needs no library.
//     rtsid run --port /dev/ttyACM0 --outputs speed --inputs pwm=0:255 --arm --excite
const uint32_t PERIOD_US = 20000;
const uint32_t TIMEOUT_MS = 200;  // a host that is killed sends no last command, so the sketch must notice

int pwm;
uint32_t commanded_ms, sampled_us;

// A command is a line with one whole number. Serial.parseInt would do, but it can block for a second.
void readCommands() {
    static int number, digits;
    while (Serial.available()) {
        char c = Serial.read();
        if (c == '\n') {
            if (digits >= 1 && digits <= 3 && number <= 255) {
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
}

void setup() { Serial.begin(115200); }

void loop() {
    readCommands();
    if (millis() - commanded_ms > TIMEOUT_MS) pwm = 0;
    if (micros() - sampled_us < PERIOD_US) return;
    sampled_us += PERIOD_US;

    // Measure, then drive, then print both: the printed input is the one that acts until the next line.
    int speed = analogRead(A0);
    analogWrite(9, pwm);
    Serial.print(F("millis:"));
    Serial.print(millis());
    Serial.print(F(",speed:"));
    Serial.print(speed);
    Serial.print(F(",pwm:"));
    Serial.println(pwm);
}
