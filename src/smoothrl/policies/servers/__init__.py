"""Bases that run in a server."""
