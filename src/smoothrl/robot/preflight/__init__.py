"""All that is checked and measured before the first episode."""
