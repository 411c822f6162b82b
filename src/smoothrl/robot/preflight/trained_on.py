"""The robot that a new run's parts know: a fine-tuned base, a served head, or an earlier run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from smoothrl.config.schema import Config, ModelConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.records import changes
from smoothrl.records.calibration import in_calibration
from smoothrl.records.inference import BaseDescription
from smoothrl.records.spec import HeadSpec
from smoothrl.records.spec_record import read_spec
from smoothrl.storage.robot_notes import tuned_on
from smoothrl.storage.warm_start import predecessors


@dataclass(frozen=True)
class TrainedOn:
    """The spec that a base was trained under, and how a message about it begins."""

    spec: HeadSpec
    opening: str

    @classmethod
    def of(cls, model: ModelConfig, about: BaseDescription) -> "TrainedOn | None":
        if served := about.declared.get("trained_on"):
            try:
                return cls(read_spec(served), "the served policy was trained with")
            except ValueError as error:
                raise InputError(
                    f"the server's trained_on is not readable ({error}); upgrade smoothrl here"
                ) from None
        spec = tuned_on(model)
        return cls(spec, "the base was fine-tuned with") if spec else None

    def change(self, here: HeadSpec) -> str | None:
        """The state's sizes are those of what a head reads, which is nothing to the base."""
        return changes.in_robot(replace(self.spec.robot, state_sizes={}), here.robot)


def recalibrations(config: Config, declared: Message) -> Iterator[str]:
    """Names each run that a new one takes something from, and whose arm had other zeros."""
    for earlier in predecessors(config):
        if change := in_calibration(earlier.declared(), declared):
            yield f"{earlier.path} was trained with {change}"
