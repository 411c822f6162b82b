"""The user's environment, as the control loop needs it."""
