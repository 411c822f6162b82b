"""Each command from start to end, for the API and the CLI alike."""
