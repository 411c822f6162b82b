"""Three screens of a settings app, on a stand-in for a phone."""
