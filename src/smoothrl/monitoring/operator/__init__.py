"""What the operator is told to do and can press, the same on a tablet and in a terminal."""
