"""Many robots and one learner: who runs which episode, and how episodes and heads travel."""
