"""The learner's end of every agent's connection."""
