"""Arguments that commands in several files share."""

from pathlib import Path
from typing import Annotated

import typer

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a training run.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
