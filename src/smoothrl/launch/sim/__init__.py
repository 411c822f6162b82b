"""Simulations in this process: one on the virtual clock, or many on either."""
