"""The throw, with the bin's position only in a camera image."""
