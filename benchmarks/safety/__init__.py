"""How quickly the robot stops, and what survives a crash."""
