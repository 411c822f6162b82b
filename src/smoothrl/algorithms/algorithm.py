"""The Algorithm seam: all that the rest of the program knows of a learning algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from smoothrl.control.head import Head

if TYPE_CHECKING:
    from smoothrl.algorithms.learner import Learner

# Groups of keys that only some algorithms read.
RESIDUAL_KEYS = (
    "residual_bound",
    "anchor_weight",
    "clone_weight",
    "critics",
    "critic_warmup_updates",
    "updates_per_episode",
)
CRITIC_KEYS = ("critic_lr", "critic_hidden", "noise.correlation")
REPLAY_KEYS = ("replay_size",)


@dataclass(frozen=True)
class Algorithm:
    """`train.algorithm` names one of these. docs/extending.md shows how to write one."""

    head: type[Head]
    learner: "type[Learner] | str"  # as `module:Class`, the robot's process need not import torch
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of the config's `train` section
    corrects: bool = True  # it adds to a base's continuous actions, and does not choose its own
    is_discrete: bool = False  # it works only with Discrete actions
    is_on_policy: bool = False  # it learns only from its own recent versions
    uses_demos: bool = False  # it learns from commands alone, whoever or whatever gave them
    sees: bool = False  # its head reads the cameras, through an encoder that is fitted for it
    # Which it reads of the `train` keys that not every algorithm does. The others draw a warning.
    reads: tuple[str, ...] | None = None
    max_inputs: int | None = None  # numbers in the state and the base's features together
    effort_key: str = "updates_per_episode"  # the `train` key to lower if the learner is too slow
    pretrained_defaults: Mapping[str, Any] = field(default_factory=dict)  # with `train.init_from`
