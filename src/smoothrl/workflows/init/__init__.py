"""`smoothrl init` from what a LeRobot user has: a dataset, a checkpoint and a robot's port."""
