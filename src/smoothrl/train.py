"""`python -m smoothrl.train` is `smoothrl train`."""

import sys

from smoothrl.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
