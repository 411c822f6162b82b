"""`smoothrl sweep`."""

import json
from pathlib import Path
from typing import Annotated

from smoothrl.cli.options import Json, Overrides, Ray, argument, option
from smoothrl.core.errors import SmoothRLError


def sweep(
    file: Annotated[Path, argument("FILE", "The YAML file of the sweep.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, option("DIR", "Goes on with the sweep there. Default: runs/FILE's name.")
    ] = None,
    jobs: Annotated[int | None, option("N", "Runs at once. Default: one a core.", min=1)] = None,
    retries: Annotated[int, option("N", "For a run that crashes.", min=0)] = 2,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Train a grid or a list of configs on several seeds, and compare them."""
    from smoothrl.config.settings import read_arguments
    from smoothrl.monitoring.analysis.comparison import table
    from smoothrl.workflows.sweep import run_sweep
    from smoothrl.workflows.sweep_plan import read_plan

    cells = read_plan(file, read_arguments(overrides or []))
    comparison = run_sweep(cells, out or Path("runs", file.stem), jobs, retries, ray)
    if as_json:
        print(json.dumps(comparison))
    else:
        print(f"{table(comparison)}\nfolder: {comparison['folder']}")
    failed = [run for row in comparison["rows"] for run in row["runs"] if run["error"]]
    if failed:
        raise SmoothRLError(
            f"{len(failed)} runs failed, and the same command tries them again. "
            f"{failed[0]['folder']}: {failed[0]['error']}"
        )
