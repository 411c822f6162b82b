"""One inference server under load."""
