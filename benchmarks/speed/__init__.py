"""What the control loop, the head and the learner cost."""
