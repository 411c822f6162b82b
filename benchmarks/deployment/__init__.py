"""Channels, fast loops, many robots and bad networks."""
