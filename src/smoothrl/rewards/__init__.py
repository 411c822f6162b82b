"""Reward models: the role that says from pictures whether an episode succeeded."""
