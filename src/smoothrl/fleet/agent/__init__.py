"""An agent's end of its connection to the learner."""
