"""Pick a ball up from the floor and throw it into a bin, with a learned base that samples."""
