"""The commands that steer a live run: each calls one route of the control API."""

import contextlib
import gc
import json
import shlex
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from smoothrl.cli import output
from smoothrl.cli.options import Json, argument, flag, option
from smoothrl.core.errors import InputError, SmoothRLError, Unavailable
from smoothrl.storage import latch

DEFAULT = "http://127.0.0.1:8001"
_BY = "the command line"

app = typer.Typer()

Run = Annotated[str, argument("[DIR|URL]", "A live run's folder, or its control API.")]
Robot = Annotated[str | None, option("NAME", "One robot of a fleet, as status names it.")]


@app.command()
def status(run: Run = DEFAULT, as_json: Json = False) -> None:
    """Show what a run is doing, and why."""
    from smoothrl.monitoring import client

    try:
        answer = client.call(run, "/status")
    except Unavailable:
        if "://" in run:
            raise
        # This process is about to end, and collections would take a fifth of its time.
        gc.disable()
        answer = _on_disk(run)
        gc.freeze()
    output.print_status(answer, as_json)


@app.command()
def pause(
    run: Run = DEFAULT,
    now: Annotated[bool, flag("--now", "Cut the episode short.")] = False,
    robot: Robot = None,
    as_json: Json = False,
) -> None:
    """Bring the robot to rest at the end of its episode."""
    _command(run, "/pause", {"now": now, "robot": robot}, as_json)


@app.command()
def resume(run: Run = DEFAULT, robot: Robot = None, as_json: Json = False) -> None:
    """Let a paused or halted robot go on. For a run that has ended, see train --resume."""
    _command(run, "/resume", {"robot": robot}, as_json)


@app.command()
def stop(run: Run = DEFAULT, as_json: Json = False) -> None:
    """Bring the robot to rest at once, and end the run."""
    _command(run, "/stop", {}, as_json)


@app.command()
def estop(
    run: Run = DEFAULT,
    reset: Annotated[bool, flag("--reset", "Clear it. The robot stays paused.")] = False,
    reason: Annotated[str, option("TEXT", "For the log.")] = "",
    as_json: Json = False,
) -> None:
    """Stop the robot at once, and latch. This is no substitute for a physical stop."""
    reason = reason or "asked for from the command line"
    if reset:
        _reset(run, as_json)
        return
    if Path(run, "run.json").is_file():  # the robot watches the latch, whatever else has failed
        with contextlib.suppress(SmoothRLError):
            latch.engage(Path(run), reason[:200])
    try:
        _command(run, f"/estop?reason={quote(reason[:200], errors='replace')}", {}, as_json)
    except SmoothRLError as error:
        latched = "; the folder is latched" if latch.reason(Path(run)) else ""
        raise type(error)(
            f"{error}{latched}; if a robot is moving, use the physical stop"
        ) from None


def _reset(run: str, as_json: bool) -> None:
    try:
        _command(run, "/estop/reset", {}, as_json)
    except Unavailable:
        if "://" in run:
            raise
        from smoothrl.storage.run_folder import RunFolder

        folder = RunFolder.open(Path(run))
        with folder.lock():
            latch.clear(folder.path)
        output.print_status(_on_disk(run), as_json)


@app.command()
def ready(run: Run = DEFAULT, robot: Robot = None, as_json: Json = False) -> None:
    """Say that the scene is reset, which starts the next episode."""
    _command(run, "/ready", {"robot": robot}, as_json)


@app.command()
def mark(
    verdict: Annotated[str, typer.Argument(metavar="success|failure|discard")],
    run: Run = DEFAULT,
    episode: Annotated[
        int | None, option("N", "A training episode, also of a run that has ended.", min=0)
    ] = None,
    robot: Robot = None,
    as_json: Json = False,
) -> None:
    """End the episode with a verdict, or change the verdict of one that has ended."""
    if episode is None:
        _mark_last(run, verdict, robot, as_json)
    elif robot:
        raise InputError("a fleet's episodes are numbered together; leave out --robot")
    else:
        _mark_by_number(run, episode, verdict, as_json)


def _mark_last(run: str, verdict: str, robot: str | None, as_json: bool) -> None:
    try:
        _command(run, "/mark", {"verdict": verdict, "robot": robot}, as_json)
    except Unavailable as error:
        status = None if "://" in run or robot else _mark_last_on_disk(run, verdict)
        if status is None:
            raise Unavailable(f"{error}; to change an earlier verdict, add --episode N") from None
        print(json.dumps(status) if as_json else status["marked"])
        if status.get("against_base") and not as_json:
            print(status["against_base"]["text"])


def _mark_by_number(run: str, episode: int, verdict: str, as_json: bool) -> None:
    from smoothrl.monitoring import client

    try:
        status = client.call(run, "/mark", {"verdict": verdict, "episode": episode})
    except Unavailable:
        if "://" in run:
            raise
        status = _mark_on_disk(run, episode, verdict)
    print(json.dumps(status) if as_json else status["marked"])
    if status["state"] == "ended" and not as_json:
        print(f"its heads are as they were; learn again with: smoothrl relearn {shlex.quote(run)}")


def _mark_on_disk(run: str, episode: int, verdict: str) -> dict[str, Any]:
    from smoothrl.monitoring.report.marking import mark_in_folder
    from smoothrl.storage.run_folder import RunFolder

    marked = mark_in_folder(RunFolder.open(Path(run)), episode, _checked(verdict), _BY)
    return _on_disk(run) | {"marked": marked}


def _mark_last_on_disk(run: str, verdict: str) -> dict[str, Any] | None:
    from smoothrl.monitoring.report.marking import mark_last_trial
    from smoothrl.storage.run_folder import RunFolder

    marked = mark_last_trial(RunFolder.open(Path(run)), _checked(verdict), _BY)
    return _on_disk(run) | {"marked": marked} if marked else None


def _checked(verdict: str) -> Any:
    from smoothrl.records.mark import VERDICTS

    if verdict not in VERDICTS:
        raise InputError(f"the verdict must be one of {', '.join(VERDICTS)}")
    return verdict


@app.command("set")
def change(
    arguments: Annotated[list[str], typer.Argument(metavar="[DIR|URL] KEY=VALUE...")],
    as_json: Json = False,
) -> None:
    """Change settings of a live run, from its next episode on."""
    from smoothrl.config.settings import read_arguments
    from smoothrl.monitoring import changes, client

    is_setting = "=" in arguments[0] and not Path(arguments[0]).exists()
    run, *stated = [DEFAULT, *arguments] if is_setting else arguments
    if not stated:
        raise InputError("set needs KEY=VALUE, such as train.lr=1e-4")
    answer = client.call(run, "/settings", read_arguments(stated))
    if as_json:
        print(json.dumps(answer))
    else:
        print(changes.listed(answer["changed"]) or "nothing changed")


def _on_disk(run: str) -> dict[str, Any]:
    from smoothrl.monitoring.snapshot import status_on_disk
    from smoothrl.storage.run_folder import RunFolder

    return status_on_disk(RunFolder.open(Path(run)))


def _command(run: str, path: str, body: dict[str, Any], as_json: bool) -> None:
    from smoothrl.monitoring import client

    output.print_state(client.call(run, path, body), as_json)
