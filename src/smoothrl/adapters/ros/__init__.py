"""A ROS 1 or ROS 2 robot, from the config alone."""
