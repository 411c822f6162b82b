"""The built-in tasks by name. Their code is in smoothrl.tasks, and is imported only when used."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    """A built-in task: where its simulation, its base and its settings are."""

    gym_id: str
    env: str
    base: str | None
    config: Path
    operator: str | None  # a script that stands in for a person who helps
    demos: Path | None  # a folder of demonstrations that comes with the task


def _task(
    package: str,
    name: str,
    has_operator: bool = True,
    has_base: bool = True,
    has_demos: bool = False,
) -> Task:
    module = f"smoothrl.tasks.{package}"
    config = Path(__file__).parents[1] / "tasks" / package / "config.yaml"
    operator = f"{module}.operator:{name}Operator" if has_operator else None
    return Task(
        f"smoothrl/{name}-v0",
        f"{module}.env:{name}Env",
        f"{module}.base:{name}Base" if has_base else None,
        config,
        operator,
        config.with_name("demos") if has_demos else None,
    )


TASKS = {
    "throw": _task("throw", "Throw"),
    "throw-pixels": _task("throw_pixels", "ThrowPixels", has_operator=False),
    "pick-throw": _task("pick_throw", "PickThrow", has_operator=False),
    "push-puck": _task("push_puck", "PushPuck", has_operator=False),
    "push-puck-pixels": _task(
        "push_puck_pixels", "PushPuckPixels", has_operator=False, has_demos=True
    ),
    "pen-cap": _task("pen_cap", "PenCap"),
    "box-open": _task("box_open", "BoxOpen"),
    "cartpole": _task("cartpole", "Cartpole", has_operator=False),
    "phone": _task("phone", "Phone", has_operator=False, has_base=False),
    "quadruped": _task("quadruped", "Quadruped", has_operator=False, has_base=False),
}


def register() -> None:
    """Make the tasks known to `gymnasium.make`. MuJoCo is not imported until one is made."""
    import gymnasium

    for task in TASKS.values():
        if task.gym_id not in gymnasium.registry:
            gymnasium.register(task.gym_id, task.env)
