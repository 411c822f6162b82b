"""The time and memory of every command, the main routes and the Python calls, at two sizes."""
