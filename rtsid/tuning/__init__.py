"""PID gains and feedforward for the controller on a board of the user's own."""
