"""A quadruped that must stay on its feet while it is pushed."""
