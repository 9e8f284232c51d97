// What Motor.ino needs of the Arduino core, without the bridge: the difference is the bridge's size.
void setup() { Serial.begin(115200); }

void loop() {
    if (Serial.available()) analogWrite(9, Serial.read());
    if (micros() % 256 == 0) Serial.write(analogRead(A0));
}
