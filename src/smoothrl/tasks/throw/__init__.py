"""Throw a ball into a bin."""
