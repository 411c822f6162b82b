"""A reader for each format, which gives a file in its own keys and units."""
