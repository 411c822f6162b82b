"""What a head makes of the robot's cameras. It needs only NumPy and Pillow."""
