"""Put the cap on a pen, with two hands."""
