"""How messages travel between roles."""
