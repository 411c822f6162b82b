"""Pushing a puck onto a spot, with a learned base that samples."""
