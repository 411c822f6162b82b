"""An Android phone as a robot, through adbutils."""
