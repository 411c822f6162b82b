"""A run, for use elsewhere: its head, its episodes as a dataset, and one of them as a film."""
