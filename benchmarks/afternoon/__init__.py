"""One afternoon with a simulated SO-101, from a dataset and a checkpoint to a deployed head."""
