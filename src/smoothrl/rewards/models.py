"""From `reward_model.path` to a function of an episode's last pictures."""

import contextlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smoothrl.config.schema import RewardModelConfig
from smoothrl.core import imports
from smoothrl.core.errors import InputError, Unavailable
from smoothrl.perception.images import Pixels, viewable
from smoothrl.policies.language.answers import NoAnswer
from smoothrl.policies.language.chat import open_chat
from smoothrl.rewards.classifier import Classifier

# Takes the pictures and the episode's prompt, which may be empty. Returns the probability of
# success, or None if it cannot say.
RewardModel = Callable[[Mapping[str, Pixels], str], Any]

_KEY = "reward_model.path"
_USUAL = "A robot was told: {prompt}. Has it done that?"


def load_reward_model(config: RewardModelConfig, task: str | None) -> RewardModel | Classifier:
    """`task` is the robot's prompt, or that of its first task."""
    path = config.path or ""
    if path.endswith(".safetensors"):
        return Classifier.load(Path(path))
    if ":" in path and "/" not in path:
        judge = imports.find(path, _KEY)
        return lambda pictures, _: judge(pictures)
    return Question(config, task)


class Question:
    """A vision-language model, asked for a yes or a no."""

    def __init__(self, stated: RewardModelConfig, task: str | None) -> None:
        self._question = stated.question or _USUAL
        self._task = task or ""
        if "{prompt}" in self._question and not task:
            raise InputError(
                "reward_model.question must say what to ask, such as 'Is the lid on?', unless the "
                "robot or each of its tasks has a prompt"
            )
        self._chat = open_chat(stated.path or "", stated.name, stated.timeout_sec, "reward_model")
        try:  # a wrong key, name or kind of model is found before anything moves
            with contextlib.suppress(NoAnswer):
                self._ask([np.zeros((64, 64, 3), np.uint8)], "")
        except Unavailable as error:
            raise InputError(f"{_KEY}: {error}") from None

    def _ask(self, pictures: list[Pixels], prompt: str) -> str:
        question = self._question.replace("{prompt}", prompt or self._task)
        return self._chat.ask(f"{question} Answer yes or no.", pictures)

    def __call__(self, pictures: Mapping[str, Pixels], prompt: str) -> float:
        answer = self._ask([viewable(picture) for picture in pictures.values()], prompt)
        # "No idea" and "yes or no" are no verdicts, so the word must end its clause.
        found = re.match(r"\W*(?:answer\W+)?(yes|no)\s*($|[^\w\s/'-])", answer[:200], re.IGNORECASE)
        if not found:
            raise Unavailable(f"its answer {answer[:80]!r} is neither yes nor no")
        return float(found[1].lower() == "yes")
