"""Pushing a puck onto a spot that only the cameras show, with a learned base."""
