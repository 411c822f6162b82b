"""The robot's role: the tick loop and the head beside it."""
