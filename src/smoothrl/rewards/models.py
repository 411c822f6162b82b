"""From `reward_model.path` to a function of an episode's last pictures."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smoothrl.core import imports
from smoothrl.core.config import RewardModelConfig
from smoothrl.core.errors import InputError, Unavailable
from smoothrl.core.images import Pixels, viewable
from smoothrl.policies.chat import open_chat
from smoothrl.rewards.classifier import Classifier

# Returns the probability of success, or None if it cannot say.
RewardModel = Callable[[Mapping[str, Pixels]], Any]

_KEY = "reward_model.path"
_MAX_TOKENS = 4


def load_reward_model(config: RewardModelConfig, task: str | None) -> RewardModel:
    """`task` is the robot's prompt."""
    path = config.path or ""
    if path.endswith(".safetensors"):
        return Classifier.load(Path(path))
    if ":" in path and "/" not in path:
        return imports.find(path, _KEY)
    return Question(config, task)


class Question:
    """A vision-language model, asked for a yes or a no."""

    def __init__(self, stated: RewardModelConfig, task: str | None) -> None:
        if not (stated.question or task):
            raise InputError("reward_model.question must say what to ask, such as 'Is the lid on?'")
        question = stated.question or f"A robot was told: {task}. Has it done that?"
        self._text = f"{question} Answer yes or no."
        self._chat = open_chat(stated.path or "", stated.name, stated.timeout_sec, "reward_model")
        try:  # a wrong key, name or kind of model is found before anything moves
            self._chat.ask(self._text, [np.zeros((64, 64, 3), np.uint8)], 1)
        except Unavailable as error:
            raise InputError(f"{_KEY}: {error}") from None

    def __call__(self, pictures: Mapping[str, Pixels]) -> float:
        answer = self._chat.ask(self._text, [viewable(p) for p in pictures.values()], _MAX_TOKENS)
        # "No idea" and "yes or no" are no verdicts, so the word must end its clause.
        found = re.match(r"\W*(?:answer\W+)?(yes|no)\s*($|[^\w\s/'-])", answer[:200], re.IGNORECASE)
        if not found:
            raise Unavailable(f"its answer {answer[:80]!r} is neither yes nor no")
        return float(found[1].lower() == "yes")
