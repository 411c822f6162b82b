"""Roles on a Ray cluster."""
