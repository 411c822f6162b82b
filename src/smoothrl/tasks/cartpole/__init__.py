"""CartPole-v1 behind a slow model."""
