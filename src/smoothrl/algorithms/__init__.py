"""Learning algorithms. In each folder, head.py acts in NumPy and learner.py updates in PyTorch."""
