"""`smoothrl init`: a project from a dataset and a checkpoint, or a small one to start from."""

import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from smoothrl.cli.options import Overrides, argument, option
from smoothrl.cli.output import finding_line
from smoothrl.core.errors import InputError
from smoothrl.core.redaction import redact

if TYPE_CHECKING:
    from smoothrl.workflows.init.project import Given

MODELS = ("python", "folder", "openpi", "groot", "lerobot", "language", "none")
# Each with its usual kind of model.
ROBOTS = {"gymnasium": "python", "lerobot": "lerobot", "ros": "python", "android": "none"}

_TEMPLATES = Path(__file__).with_name("project")
# The findings of `check` that the config does not show.
_WORTH_A_LOOK = ("home", "demos", "pictures", "views", "disk", "time")


def init(
    folder: Annotated[Path, argument("DIR", "The project's folder, which need not exist.")],
    robot: Annotated[
        str | None, option("KIND", f"Without --dataset, one of: {', '.join(ROBOTS)}.")
    ] = None,
    model: Annotated[
        str | None, option("KIND", f"One of: {', '.join(MODELS)}. Default: the robot's usual.")
    ] = None,
    overrides: Overrides = None,
    dataset: Annotated[str | None, option("D", "A LeRobot dataset of demonstrations.")] = None,
    checkpoint: Annotated[str | None, option("C", "The policy that was trained on it.")] = None,
    port: Annotated[
        list[str] | None, option("P", "The robot's. For two arms, the left's and then the right's.")
    ] = None,
    camera: Annotated[
        list[str] | None,
        option("NAME=DEVICE", "Default: the device that shows the dataset's view."),
    ] = None,
    robot_type: Annotated[str | None, option("TYPE", "LeRobot's. Default: the dataset's.")] = None,
    robot_id: Annotated[
        str | None, option("ID", "Default: that of the calibration in its motors.")
    ] = None,
    leader_port: Annotated[
        list[str] | None, option("P", "A leader arm's, to take over with.")
    ] = None,
    leader_id: Annotated[
        str | None, option("ID", "Default: that of the calibration in its motors.")
    ] = None,
) -> None:
    """Write a project from a dataset, a checkpoint and a robot's port, or a small one to fill in.

    Put the arm in its rest pose first. It gets no command, but connecting may release its motors.
    """
    details = (port, camera, robot_type, robot_id, leader_port, leader_id, overrides)
    if dataset is None and checkpoint is None and not any(details):
        _from_template(folder, robot or "gymnasium", model)
        return
    if not (dataset and checkpoint):
        raise InputError(
            "to derive a config, init needs both --dataset and --checkpoint; for a project to fill "
            "in, give only DIR, --robot and --model"
        )
    if robot not in (None, "lerobot") or model not in (None, "lerobot"):
        raise InputError(
            "with --dataset, the robot and the model are LeRobot's; leave out --robot and --model, "
            "and name a type such as so101_follower with --robot-type"
        )
    from smoothrl.workflows.init.project import Given

    given = Given(
        dataset=dataset,
        checkpoint=checkpoint,
        ports=port or (),
        cameras=camera or (),
        robot_type=robot_type,
        robot_id=robot_id,
        leader_ports=leader_port or (),
        leader_id=leader_id,
        overrides=overrides or (),
    )
    _from_dataset(folder, given)


def _from_dataset(folder: Path, given: "Given") -> None:
    from smoothrl.workflows.init.project import derive

    file = folder / "config.yaml"
    _check_free([file])
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):  # before a minute of checks
        raise InputError(f"cannot write {file}, since {nearest} is no folder that you may write in")
    choices, report = derive(given, lambda text: print(text, file=sys.stderr))
    _write({file: choices.as_yaml()})
    print(redact(choices.as_table()), end="\n\n")
    for finding in report["findings"]:
        if finding["topic"] in _WORTH_A_LOOK:
            print(finding_line(finding))
    print(f"wrote {file}; read its limits before the robot moves")
    print(f"next: smoothrl train --config {shlex.quote(str(file))}")


def _from_template(folder: Path, robot: str, model: str | None) -> None:
    files = {folder / name: text for name, text in project(robot, model).items()}
    _check_free(files)
    _write(files)
    print(f"wrote {', '.join(str(path.relative_to(folder)) for path in files)}")
    if robot == "gymnasium" and model in (None, "python", "folder", "none"):
        print(f"next: smoothrl train --config {shlex.quote(str(folder / 'config.yaml'))}")
    else:
        print(f"next: read {folder / 'README.md'}, which says what to start or to fill in")


def _check_free(paths: Iterable[Path]) -> None:
    if taken := [str(path) for path in paths if os.path.lexists(path)]:
        raise InputError(
            f"init never overwrites a file, and there is already {', '.join(taken)}; "
            "choose another folder"
        )


def _write(files: dict[Path, str]) -> None:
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
