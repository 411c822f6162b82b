"""The parts of `smoothrl check` that need no robot."""
