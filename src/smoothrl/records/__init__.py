"""What the roles store and tell each other: episodes, specs, events and messages."""
