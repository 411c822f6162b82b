"""Arguments that commands in several files share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

_RAY_ADDRESS = re.compile(r"auto|local|[^=-][^=]*:\d+")  # and so neither a flag nor a setting


def option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **limits)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


Folder = Annotated[Path, argument("DIR", "The folder of a training run.")]
Json = Annotated[bool, flag("--json", "Print one JSON object and nothing else.")]
Overrides = Annotated[
    list[str] | None, argument("[KEY=VALUE]...", "Settings, such as train.episodes=100.")
]
Accept = Annotated[
    bool,
    flag("--accept-changes", "Go on with a robot or a base that the head was not trained with."),
]
Host = Annotated[str, option("H", "Beyond loopback, set SMOOTHRL_TOKEN and use TLS.")]
TlsCert = Annotated[Path | None, option("FILE", "A PEM certificate.")]
TlsKey = Annotated[Path | None, option("FILE", "Its PEM key.")]
NoTls = Annotated[bool, flag("--no-tls", "Do without TLS beyond loopback, as inside a VPN.")]
Ray = Annotated[
    str | None, option("[ADDRESS]", "Run on a Ray cluster. Without an address, start one here.")
]


def with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no option whose value may be left out, so a bare --ray is given one."""
    completed = list(arguments)
    for place, word in enumerate(arguments):
        following = arguments[place + 1] if place + 1 < len(arguments) else ""
        if word == "--ray" and not _RAY_ADDRESS.fullmatch(following):
            completed[place] = "--ray=local"
    return completed
