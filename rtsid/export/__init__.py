"""Models and recordings in forms that other tools read."""
