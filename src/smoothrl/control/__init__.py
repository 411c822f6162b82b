"""Which action runs at which frame, and whether it may. No clock, lock or I/O."""
