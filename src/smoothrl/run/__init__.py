"""What a run does next: its job, its schedule, its commands and its choice of head."""
