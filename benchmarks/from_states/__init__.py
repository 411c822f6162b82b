"""The default algorithm, given the simulator's state."""
