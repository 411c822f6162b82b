"""What every role shares: the config, the episode record, timing, errors and events."""
