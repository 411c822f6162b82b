"""The inference role."""
