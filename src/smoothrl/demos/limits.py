"""How much a file may declare. Each limit is checked from its header, before anything is loaded."""

MAX_FRAMES = 2_000_000  # in all, since their states and actions are held in memory
MAX_NUMBERS = 250_000_000  # of those states and actions, which is 1 GB
MAX_WIDTH = 100_000  # numbers in one frame's state or action; a head takes far fewer
MAX_PICTURE_SIZE = 40_000_000  # values in one picture; a 4K camera has 25 million
MAX_CHUNK_BYTES = 2**30  # a chunk is decompressed whole, however little of it is wanted
