"""Residual RL with best-of-N: the default. docs/method.md has the equations."""
