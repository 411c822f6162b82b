"""What a person steers the robot with."""
