"""Fitting the head's picture encoder, and encoding episodes with it."""
