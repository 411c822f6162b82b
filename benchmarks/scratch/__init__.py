"""PPO and DQN, with no base."""
