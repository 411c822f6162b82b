"""The commands for a run's versions. A live run or server follows from its next episode."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from smoothrl.cli import output
from smoothrl.cli.options import Folder, Json, flag, option

if TYPE_CHECKING:
    from smoothrl.storage.registry import Registry

_BY = "command"

app = typer.Typer()

Version = Annotated[str, typer.Argument(metavar="N|base")]
Note = Annotated[str, option("TEXT", "Why, for the registry's log.")]


@app.command()
def versions(
    folder: Folder,
    everything: Annotated[bool, flag("--all", "Not only the last 20.")] = False,
    as_json: Json = False,
) -> None:
    """List a run's head versions, with how each did."""
    from smoothrl.monitoring.analysis.versions import list_versions
    from smoothrl.storage.run_folder import RunFolder

    listing = list_versions(RunFolder.open(folder))
    if as_json:
        print(json.dumps(listing))
    else:
        output.print_versions(listing, everything)


@app.command()
def promote(folder: Folder, version: Version, note: Note = "") -> None:
    """Make a version current, until the next is released. This lifts a pin."""
    from smoothrl.storage.registry import version_number

    registry = _registry(folder)
    registry.promote(version_number(version), _BY, note)
    _conclude(folder)


@app.command()
def pin(folder: Folder, version: Version, note: Note = "") -> None:
    """Make a version current, and let no release or rollback replace it."""
    from smoothrl.storage.registry import version_number

    registry = _registry(folder)
    registry.pin(version_number(version), _BY, note)
    _conclude(folder)


@app.command()
def unpin(folder: Folder, note: Note = "") -> None:
    """Let the next release replace the pinned version."""
    registry = _registry(folder)
    registry.unpin(_BY, note)
    _conclude(folder)


@app.command()
def rollback(folder: Folder, note: Note = "") -> None:
    """Go back to the last good version, and pin it."""
    registry = _registry(folder)
    registry.roll_back(_BY, note)
    _conclude(folder)


def _registry(folder: Path) -> "Registry":
    from smoothrl.storage.run_folder import RunFolder

    return RunFolder.open(folder).registry()


def _conclude(folder: Path) -> None:
    """A run that is going on writes its own summary when it ends."""
    from smoothrl.monitoring.report.restating import restate
    from smoothrl.storage.run_folder import RunFolder

    run = RunFolder.open(folder)
    print(output.slots_line(run.registry().slots()))
    if not run.is_in_use():
        restate(run)
