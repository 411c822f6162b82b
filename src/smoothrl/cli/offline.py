"""The commands that learn from recordings, and move no robot."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from smoothrl.api import BATCH_SIZE, STEPS
from smoothrl.cli import output
from smoothrl.cli.options import Accept, Json, argument, option

if TYPE_CHECKING:
    from smoothrl.workflows.options import RunOptions

app = typer.Typer()

Words = Annotated[
    list[str], argument("DIR... [KEY=VALUE]...", "Training runs, and settings that are to differ.")
]
Out = Annotated[Path, option("NEW", "A new run folder.")]


@app.command()
def relearn(words: Words, out: Out, accept_changes: Accept = False, as_json: Json = False) -> None:
    """Learn a new head from the recordings of earlier runs, with no robot."""
    from smoothrl.workflows.relearn import relearn

    with output.reserved_stdout(as_json):
        run, summary = relearn(*_read(words, accept_changes), out)
    if as_json:
        print(json.dumps({**summary, "folder": str(run.path)}))
        return
    print(f"learned a head from {summary['episodes']} episodes in {summary['wall_s']:.0f} s")
    if "reward_model" in summary:
        print(f"reward model: {output.agreement_line(summary['reward_model'])}")
    print(_held_out(summary["held_out"]))
    print(f"only a trial on the robot is proof: smoothrl eval {shlex.quote(str(run.path))}")


@app.command()
def finetune(
    words: Words,
    out: Out,
    steps: Annotated[int, option("N", "Updates of the base.")] = STEPS,
    batch_size: Annotated[int, option("N", "Examples in an update.")] = BATCH_SIZE,
    micro_batches: Annotated[
        int | None, option("N", "More take less memory. Default: 2, or one for each process.")
    ] = None,
    lr: Annotated[float | None, option("RATE", "Default: the base's own.")] = None,
    lora: Annotated[int, option("RANK", "Train adapters, and not the whole base.")] = 0,
    accept_changes: Accept = False,
    as_json: Json = False,
) -> None:
    """Train the base itself on what the robot did. The same command resumes it."""
    from smoothrl.workflows.finetune import AskedRecipe, finetune

    options, folders = _read(words, accept_changes)
    asked = AskedRecipe(steps, batch_size, micro_batches, lr, lora)
    with output.reserved_stdout(as_json):
        result = finetune(options, folders, out, asked)
    if result:
        print(json.dumps(result) if as_json else "\n".join(_fine_tuned(result)))


def _fine_tuned(result: dict[str, Any]) -> Iterator[str]:
    folder = shlex.quote(result["folder"])
    yield f"fine-tuned the base on {result['episodes']} episodes, in {result['steps']:,} steps"
    if result["fine_tuned"]:
        yield f"earlier     {output.rates(result['earlier'])}"
        yield f"fine-tuned  {output.rates(result['fine_tuned'])}"
    else:
        yield f"only trials are proof: smoothrl compare {folder}"
    if not result["current"]:
        yield "the earlier base is current until the new one wins"
        return
    yield f"deploy: smoothrl run {folder}"
    yield f"another round: smoothrl train --config {folder}/config.yaml"


def _read(words: list[str], accepts: bool) -> tuple["RunOptions", list[Path]]:
    from smoothrl.config.settings import read_arguments
    from smoothrl.workflows.options import RunOptions

    stated = [word for word in words if "=" in word and not os.path.exists(word)]
    folders = [Path(word) for word in words if word not in stated]
    return RunOptions(None, [read_arguments(stated)], accepts_changes=accepts), folders


def _held_out(ranking: dict[str, Any]) -> str:
    shares = {"at their start": ranking["at_start"], "midway": ranking["midway"]}
    known = [f"{share:.0%} {when}" for when, share in shares.items() if share is not None]
    if not known:
        return "the critic was not tested: that takes held-out episodes whose outcomes differ"
    return (
        f"of {ranking['episodes']} episodes that it had not yet seen, the critic put pairs in the "
        f"order of their outcomes: {', and '.join(known)} (chance is 50%)"
    )
