"""`smoothrl init`: a small project to start from."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from smoothrl.cli.options import argument, option
from smoothrl.core.errors import InputError

MODELS = ("python", "folder", "openpi", "groot", "lerobot", "language", "none")
# Each with its usual kind of model.
ROBOTS = {"gymnasium": "python", "lerobot": "lerobot", "ros": "python", "android": "none"}

_TEMPLATES = Path(__file__).with_name("project")


def init(
    folder: Annotated[Path, argument("DIR", "The project's folder, which need not exist.")],
    robot: Annotated[str, option("KIND", f"One of: {', '.join(ROBOTS)}.")] = "gymnasium",
    model: Annotated[
        str | None, option("KIND", f"One of: {', '.join(MODELS)}. Default: the robot's usual.")
    ] = None,
) -> None:
    """Write a small project: a robot, a policy, a config and a README."""
    files = {folder / name: text for name, text in project(robot, model).items()}
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise InputError(
            f"init never overwrites a file, and there is already {', '.join(taken)}; "
            "choose another folder"
        )
    try:
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise InputError(
            f"cannot write {error.filename}: {error.strerror}; choose another folder"
        ) from None
    print(f"wrote {', '.join(str(path.relative_to(folder)) for path in files)}")
    if robot == "gymnasium" and model in (None, "python", "folder", "none"):
        print(f"next: smoothrl train --config {shlex.quote(str(folder / 'config.yaml'))}")
    else:
        print(f"next: read {folder / 'README.md'}, which says what to start or to fill in")


def project(robot: str, model: str | None) -> dict[str, str]:
    """Each file's text, by its name."""
    import jinja2

    for flag, kind, kinds in (("robot", robot, ROBOTS), ("model", model or "none", MODELS)):
        if kind not in kinds:
            raise InputError(f"--{flag} is '{kind}'; choose from {', '.join(kinds)}")
    model = model or ROBOTS[robot]
    if robot == "android" and model not in ("language", "none"):
        raise InputError("a phone's actions are taps, not chunks; choose --model language or none")
    policy = "model/policy.py" if model == "folder" else "my_policy.py"
    sources = {"config.yaml": "config.yaml.jinja", "README.md": "README.md.jinja"}
    if robot == "gymnasium":
        sources["my_robot.py"] = "my_robot.py"
    if model in ("python", "folder", "openpi"):
        sources[policy] = "my_policy.py"
    loader = jinja2.FileSystemLoader(_TEMPLATES)
    templates = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    files = {
        name: templates.get_template(source).render(robot=robot, model=model)
        for name, source in sources.items()
    }
    if model == "folder":
        files[policy] += _LOAD
    return files


_LOAD = '''

def load(folder: Any) -> Policy:
    """smoothrl calls this with the path of this folder. Read your weights from there."""
    return Policy()
'''
