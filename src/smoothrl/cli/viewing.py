"""The commands that show a run, and take parts of it elsewhere."""

import json
from pathlib import Path
from typing import Annotated

import typer

from smoothrl.cli import output
from smoothrl.cli.options import Folder, Host, Json, NoTls, TlsCert, TlsKey
from smoothrl.core.errors import InputError

app = typer.Typer()

_PORT = 8002


@app.command()
def ui(
    folder: Folder,
    host: Host = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(metavar="P", min=0, max=65_535, help=f"Default: {_PORT}, or any.")
    ] = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    no_tls: NoTls = False,
) -> None:
    """Show a run's dashboard from its folder, until Ctrl-C."""
    from smoothrl.launch.viewing import view
    from smoothrl.transport.endpoint import Endpoint

    endpoint = Endpoint(host, _PORT if port is None else port, tls_cert, tls_key, no_tls)
    view(folder, endpoint, may_move=port is None)


@app.command()
def replay(
    folder: Folder,
    recordings: Annotated[
        str | None,
        typer.Option(
            "--set", metavar="NAME", help="Such as train or base. Default: final, or the last."
        ),
    ] = None,
    episode: Annotated[int | None, typer.Option(metavar="N", help="Default: the last.")] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Beside the base, from the same start.")
    ] = False,
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the first.")] = None,
    speed: Annotated[
        float, typer.Option(metavar="X", min=0.01, max=100, help="1 is real time.")
    ] = 1.0,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .gif or a .mp4.")] = Path(
        "replay.gif"
    ),
    as_json: Json = False,
) -> None:
    """Write an episode as a GIF or a video."""
    from smoothrl.launch import exports

    with output.reserved_stdout(as_json):
        result = exports.replay(
            folder, recordings, episode, compare, camera, speed, out, output.warn
        )
    print(json.dumps(result) if as_json else "episode {episode} of {set}: {file}".format(**result))


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    to: Annotated[
        str, typer.Option(metavar="head|lerobot", help="The head, or episodes as a dataset.")
    ] = "head",
    version: Annotated[
        str | None, typer.Option(metavar="N", help="Of the head. Default: the current one.")
    ] = None,
    recordings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME", help="For the dataset; repeat it for more. Default: train."
        ),
    ] = None,
    successes: Annotated[
        bool, typer.Option("--successes", help="Leave failures out of it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Export a trained head as a small folder, or episodes as a LeRobot dataset."""
    from smoothrl.launch import exports

    if to == "head" and not (recordings or successes):
        result, line = (
            exports.head(folder, version, out),
            "version {version}, {bytes:,} bytes: {folder}",
        )
    elif to == "lerobot" and version is None:
        result = exports.dataset(folder, recordings or ["train"], successes, out, output.warn)
        line = "{episodes} episodes, {frames} frames: {folder}"
        if result["frames_with_held_observation"]:
            output.warn(
                f"{result['frames_with_held_observation']} frames repeat the last request's "
                "observation; record with logging.all_observations=true to have each one's own"
            )
    else:
        raise InputError(
            "--to is head, which takes --version, or lerobot, which takes --set and --successes"
        )
    print(json.dumps(result) if as_json else line.format(**result))
