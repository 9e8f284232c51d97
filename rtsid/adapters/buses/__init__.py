"""Links on which each signal has an address of its own, and arrives in its own time: CAN, MQTT and Modbus."""
