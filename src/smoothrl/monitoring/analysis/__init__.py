"""Figures and explanations, from a run's events and recordings."""
