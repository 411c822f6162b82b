"""Arguments that commands in several files share."""

import re
from pathlib import Path
from typing import Annotated

import typer

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a training run.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as train.episodes=100."),
]
Host = Annotated[
    str, typer.Option(metavar="H", help="Beyond loopback, set SMOOTHRL_TOKEN and use TLS.")
]
TlsCert = Annotated[Path | None, typer.Option(metavar="FILE", help="A PEM certificate.")]
TlsKey = Annotated[Path | None, typer.Option(metavar="FILE", help="Its PEM key.")]
NoTls = Annotated[
    bool, typer.Option("--no-tls", help="Do without TLS beyond loopback, as inside a VPN.")
]
Ray = Annotated[
    str | None,
    typer.Option(
        metavar="[ADDRESS]", help="Run on a Ray cluster. Without an address, start one here."
    ),
]


def with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no option whose value may be left out, so a bare --ray is given one."""
    following = [*arguments[1:], ""]
    return [
        "--ray=local"
        if word == "--ray" and not re.fullmatch(r"auto|local|[^=-][^=]*:\d+", after)
        else word
        for word, after in zip(arguments, following, strict=False)
    ]
