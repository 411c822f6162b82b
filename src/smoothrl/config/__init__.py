"""The settings of a run: their schema, and reading them as users type them."""
