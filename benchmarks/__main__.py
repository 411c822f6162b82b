"""List and run the experiments, and write docs/results.md from their records."""

import argparse
import os
import signal
import sys
from pathlib import Path

from benchmarks.harness import catalogue
from benchmarks.harness.experiment import Experiment
from benchmarks.harness.records import COMMITTED, Records, Status
from benchmarks.harness.runner import Runner
from benchmarks.page import render

_INTERRUPTED = 130  # the shell's exit status after Ctrl-C


def make_parser() -> argparse.ArgumentParser:
    choice = argparse.ArgumentParser(add_help=False)
    choice.add_argument("words", nargs="*", metavar="WORD", help="each must be a word of the name")
    choice.add_argument(
        "--records",
        type=Path,
        default=COMMITTED,
        metavar="DIR",
        help="keep the records here, and leave the committed ones and the page alone",
    )
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", parents=[choice], help="show each experiment and its status")
    run = commands.add_parser("run", parents=[choice], help="run those missing or outdated")
    run.add_argument("--again", action="store_true", help="also repeat those that are done")
    run.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many run at once")
    run.add_argument("--python", help="use this interpreter for all, and make no environment")
    commands.add_parser("page", help="write docs/results.md")
    return parser


def show(experiments: list[Experiment], records: Records) -> None:
    for experiment in experiments:
        print(f"{records.status(experiment).value:<9}{experiment.title}")


def run(experiments: list[Experiment], records: Records, arguments: argparse.Namespace) -> None:
    if not arguments.again:
        experiments = [each for each in experiments if records.status(each) is not Status.DONE]
    if not experiments:
        print("all of these are done; --again repeats them")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        failed = Runner(records, arguments.jobs, arguments.python).run(experiments)
    except KeyboardInterrupt:
        print("stopped; the finished experiments are recorded", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    finally:
        if records.folder == COMMITTED:
            render.write_page()
    if failed:
        sys.exit(f"failed: {', '.join(experiment.title for experiment in failed)}")


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.command == "page":
        print(render.write_page())
        return
    experiments = catalogue.matching(arguments.words)
    if not experiments:
        parser.error(f"no experiment has the words '{' '.join(arguments.words)}'; see `list`")
    records = Records(arguments.records.resolve())
    if arguments.command == "list":
        show(experiments, records)
    elif arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    else:
        run(experiments, records, arguments)


if __name__ == "__main__":
    main()
