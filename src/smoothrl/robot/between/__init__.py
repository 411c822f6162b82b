"""How a real robot moves between episodes: home by itself, or as its operator steers it."""
