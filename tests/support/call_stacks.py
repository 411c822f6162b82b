"""The package's files on the way from a command to the robot's step, in both of their processes.

Run as a module, it is the `smoothrl` command, and writes launcher.json as it starts the robot's
process. Its robot writes robot.json. Each lists the files of a call stack, outermost first.
"""

import json
import sys
import traceback
from pathlib import Path

import smoothrl
from fakes import Counter

PACKAGE = Path(smoothrl.__file__).parent


def write_stack(name):
    paths = [Path(frame.filename) for frame in traceback.extract_stack()]
    files = [str(path.relative_to(PACKAGE)) for path in paths if path.is_relative_to(PACKAGE)]
    Path(name).write_text(json.dumps(files))


class Robot(Counter):
    """The stack that remains is that of the run's last step."""

    def step(self, action):
        write_stack("robot.json")
        return super().step(action)


def notice_the_robots_start(event, arguments):
    if event == "subprocess.Popen" and "robot" in arguments[1]:
        write_stack("launcher.json")


if __name__ == "__main__":
    from smoothrl.cli.main import main

    sys.addaudithook(notice_the_robots_start)
    main()
