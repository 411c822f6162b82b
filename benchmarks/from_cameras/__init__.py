"""The default algorithm on robots that report only their own pose and their cameras."""
