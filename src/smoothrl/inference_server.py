"""`python -m smoothrl.inference_server` is `smoothrl serve`."""

import sys

from smoothrl.cli.main import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
