"""The commands for reward models."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from smoothrl.cli import output
from smoothrl.cli.options import Folder, Json, Overrides, argument, option

app = typer.Typer(
    help="Train or test a model that judges success from pictures.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def train(
    folders: Annotated[list[Path], argument("DIR...", "Run folders.")],
    out: Annotated[Path, option("FILE", "A new .safetensors file.")],
    camera: Annotated[list[str] | None, option("NAME", "May be repeated. Default: all.")] = None,
    encoder: Annotated[str | None, option("MODEL", "Default: facebook/dinov2-small.")] = None,
    size: Annotated[int, option("N", "The pictures' side, in pixels.", min=16, max=1024)] = 224,
    as_json: Json = False,
) -> None:
    """Train a classifier on the last pictures of episodes whose outcome is known."""
    from smoothrl.policies.encoder import DEFAULT_ENCODER
    from smoothrl.rewards.evaluation import train_classifier
    from smoothrl.storage.run_folder import RunFolder

    runs = [RunFolder.open(folder) for folder in folders]
    with output.reserved_stdout(as_json):
        result = train_classifier(runs, out, camera or [], encoder or DEFAULT_ENCODER, size)
    _print(result, as_json, "cross-validated", f"\nuse it: reward_model.path={out}")


@app.command()
def test(
    folder: Folder,
    overrides: Overrides = None,
    episodes: Annotated[int, option("N", "At most so many.", min=1)] = 100,
    as_json: Json = False,
) -> None:
    """Compare reward_model.path with the recorded outcomes of a run."""
    from smoothrl.config.settings import read_arguments
    from smoothrl.rewards.evaluation import measure
    from smoothrl.storage.run_folder import RunFolder
    from smoothrl.workflows.options import RunOptions

    run = RunFolder.open(folder)
    config = RunOptions(None, [read_arguments(overrides or [])]).config(run.read_settings())
    with output.reserved_stdout(as_json):
        result = measure(run, config.reward_model, config.environment.first_prompt, episodes)
    _print(result, as_json, "reward model")


def _print(result: dict[str, Any], as_json: bool, title: str, end: str = "") -> None:
    print(json.dumps(result) if as_json else f"{title}: {output.agreement_line(result)}{end}")
