"""How the base's keys and units differ from the robot's, for reading the base's own dataset."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from smoothrl.config.schema import ActionsConfig, InputConfig, ModelConfig
from smoothrl.core.protocols import Message
from smoothrl.perception.observation import Observation, as_numbers, flatten, is_image


@dataclass(frozen=True)
class BaseMapping:
    """`model.inputs` and `model.actions`, with what is needed to follow them without the robot."""

    inputs: Message = field(default_factory=dict)
    actions: Message = field(default_factory=dict)
    first_state: dict[str, list[float]] = field(default_factory=dict)  # the robot's, by flat key
    # As the base declares them.
    state_names: list[str] = field(default_factory=list)
    action_names: list[str] = field(default_factory=list)
    action_keys: list[str] = field(default_factory=list)  # the modalities that GR00T joins
    demo_units: str = "auto"  # whose the user says that the demonstrations are in

    @classmethod
    def of(
        cls, model: ModelConfig, seen: Observation, declared: Message, identity: Message
    ) -> "BaseMapping | None":
        """None if nothing is mapped. `declared` and `identity` are the base's."""
        actions = model.actions.model_dump(exclude_defaults=True)
        action_names = declared.get("action_names", [])
        keys = identity.get("action keys")
        if not (model.inputs or actions or action_names or keys):
            return None
        first_state = {}
        for key, value in flatten(seen).items():
            array = as_numbers(value)
            if array is not None and not is_image(array):
                first_state[key] = np.nan_to_num(array.astype(np.float32)).ravel().tolist()
        state_names = declared.get("state_names", [])
        action_keys = keys.split(", ") if keys else []
        return cls(
            inputs=model.inputs,
            actions=actions,
            first_state=first_state,
            state_names=state_names,
            action_names=action_names,
            action_keys=action_keys,
            demo_units=model.demo_units,
        )

    @cached_property
    def recipes(self) -> dict[str, InputConfig]:
        """By the base's flat key."""
        recipes = ModelConfig(inputs=self.inputs).flat_inputs
        return {".".join(path): recipe for path, recipe in recipes.items()}

    @cached_property
    def action_config(self) -> ActionsConfig:
        return ActionsConfig(**self.actions)
