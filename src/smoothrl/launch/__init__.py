"""Where each role runs, and which channel joins it to the others."""
