"""How a suite's plan states its experiments. A plan imports neither smoothrl nor a simulator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness.environments import Environment

SEEDS = (201, 202, 203)  # the defaults were chosen on seeds under 100

Figures = dict[str, Any]  # JSON


@dataclass(frozen=True)
class Call:
    """A function that runs in a process of its own. Its arguments and its result are JSON."""

    function: str  # as in "speed.head:run", under `benchmarks`
    arguments: tuple[Any, ...] = ()
    environment: Environment = Environment.PROJECT


@dataclass(frozen=True)
class Preparation:
    """Makes files that experiments read, if any of them is missing."""

    call: Call
    files: tuple[Path, ...]


@dataclass(frozen=True)
class Experiment:
    """One call, whose figures become one line of its suite's records."""

    name: str  # unique in its suite
    call: Call
    is_timed: bool = False  # so nothing may run beside it
    has_revision: bool = False  # its figures depend on what the default algorithm learns
    preparation: Preparation | None = None

    @property
    def suite(self) -> str:
        return self.call.function.partition(".")[0]

    @property
    def title(self) -> str:
        return f"{self.suite} {self.name}"
