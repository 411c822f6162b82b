"""The commands that show a run, and take parts of it elsewhere."""

import json
from pathlib import Path
from typing import Annotated

import typer

from smoothrl.cli import output
from smoothrl.cli.options import Folder, Host, Json, NoTls, TlsCert, TlsKey, flag, option
from smoothrl.core.errors import InputError
from smoothrl.core.text import warn

app = typer.Typer()

_PORT = 8002  # after those of a server and of a live run


@app.command()
def ui(
    folder: Folder,
    host: Host = "127.0.0.1",
    port: Annotated[
        int | None, option("P", f"Default: {_PORT}, or any.", min=0, max=65_535)
    ] = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    no_tls: NoTls = False,
) -> None:
    """Show a run's dashboard from its folder, or compare a folder of runs, until Ctrl-C."""
    from smoothrl.transport.endpoint import Endpoint
    from smoothrl.workflows.viewing import view

    endpoint = Endpoint(host, _PORT if port is None else port, tls_cert, tls_key, no_tls)
    view(folder, endpoint, may_move=port is None)


@app.command()
def replay(
    folder: Folder,
    recordings: Annotated[
        str | None, option("NAME", "Such as train or base. Default: final, or the last.", "--set")
    ] = None,
    episode: Annotated[int | None, option("N", "Default: the last.")] = None,
    compare: Annotated[bool, flag("--compare", "Beside the base, from the same start.")] = False,
    camera: Annotated[str | None, option("NAME", "Default: the first.")] = None,
    speed: Annotated[float, option("X", "1 is real time.", min=0.01, max=100)] = 1.0,
    out: Annotated[Path, option("FILE", "A .gif or a .mp4.")] = Path("replay.gif"),
    as_json: Json = False,
) -> None:
    """Write an episode as a GIF or a video."""
    from smoothrl.workflows import exports

    with output.reserved_stdout(as_json):
        result = exports.replay(folder, recordings, episode, compare, camera, speed, out)
    print(json.dumps(result) if as_json else "episode {episode} of {set}: {file}".format(**result))


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path, option("DIR", "A new folder.")],
    to: Annotated[str, option("head|lerobot", "The head, or episodes as a dataset.")] = "head",
    version: Annotated[str | None, option("N|base", "Default: the deployed one.")] = None,
    recordings: Annotated[
        list[str] | None,
        option("NAME", "For the dataset; repeat it for more. Default: train.", "--set"),
    ] = None,
    successes: Annotated[bool, flag("--successes", "Leave failures out of it.")] = False,
    as_images: Annotated[bool, flag("--images", "Its cameras as PNG, and not as video.")] = False,
    as_json: Json = False,
) -> None:
    """Export a trained head as a small folder, or episodes as a LeRobot dataset."""
    from smoothrl.workflows import exports

    if to == "head" and not (recordings or successes or as_images):
        result = exports.head(folder, version, out)
        line = "version {version}, {bytes:,} bytes: {folder}"
    elif to == "lerobot" and version is None:
        result = exports.dataset(folder, recordings or ["train"], successes, out, not as_images)
        line = "{episodes} episodes, {frames} frames: {folder}"
        if result["frames_with_held_observation"]:
            warn(
                f"{result['frames_with_held_observation']} frames repeat an earlier "
                "observation, since their own was not recorded; frames_since_observed marks them"
            )
    else:
        raise InputError(
            "--to is head, which takes --version, or lerobot, which takes --set, --successes "
            "and --images"
        )
    print(json.dumps(result) if as_json else line.format(**result))
