"""The learner's role."""
