"""LeRobot checkpoints as bases."""
