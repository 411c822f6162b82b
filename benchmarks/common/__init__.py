"""What the experiments of several suites share."""
