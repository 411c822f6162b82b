"""A language or vision-language model as the base: its choice is a feature of the head."""

import hashlib
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import InputError, SmoothRLError, Unavailable
from smoothrl.core.protocols import Array, Message
from smoothrl.perception.images import Pixels, viewable
from smoothrl.perception.observation import Observation, as_numbers, flatten, images_of, views_of
from smoothrl.policies.language.answers import NoAnswer
from smoothrl.policies.language.chat import LocalChat, open_chat
from smoothrl.policies.query import Query

_MAX_CHOICES, _MAX_TEXT, _MAX_NUMBERS = 256, 4000, 32
_CACHED, _AT_ONCE = 4096, 32


class LanguageBase:
    """It names one of the robot's `actions`, or one of some `subgoals`. The features are one-hot.

    With `refresh_sec` it is a planner: it is asked in the background, and its last answer stands.
    """

    def __init__(
        self,
        model: ModelConfig,
        say: Callable[[str], None],
        actions: Sequence[str] = (),
        subgoals: Sequence[str] = (),
        question: str = "What should be done next?",
        shown: Sequence[str] | None = None,
        name: str | None = None,
        refresh_sec: float | None = None,
        timeout_sec: float = 60.0,
    ) -> None:
        self._choices = _checked(actions, subgoals)
        if not all(isinstance(n, int | float) and n >= 0 for n in (refresh_sec or 0, timeout_sec)):
            raise InputError("model.kwargs: refresh_sec and timeout_sec must be numbers, from 0 on")
        if (model.inference_backend == "openai") > ("://" in model.path):
            raise InputError("model.path must be an address such as http://127.0.0.1:8000/v1")
        self._chat = open_chat(model.path, name, timeout_sec, "model", model.device)
        self._are_actions, self._question, self._say = bool(actions), str(question), say
        self.metadata = {"choices": len(actions)} if actions else {}
        self._shown = [shown] if isinstance(shown, str) else shown
        self._refresh_sec = refresh_sec
        self._pool = ThreadPoolExecutor(_AT_ONCE if "://" in model.path else 1)
        self._answers: OrderedDict[bytes, int | None] = OrderedDict()
        self._prior: Array | None = None
        self._guard, self._trouble, self._has_answered = threading.Lock(), "", False

    def infer(self, obs: Observation, query: Query | None = None) -> Message:
        query = query or Query(obs)
        choice = self._choose(obs) if self._refresh_sec is None else self._plan(obs, query)
        none = len(self._choices)
        features = np.arange(none + 1) == (none if choice is None else choice)
        if not self._are_actions:
            return {"features": features}
        return {"features": features[-1:], "actions": [[choice or 0]]}

    def infer_at_once(
        self, asked: list[tuple[Observation, Query]]
    ) -> list[Message | SmoothRLError]:
        def ask(pair: tuple[Observation, Query]) -> Message | SmoothRLError:
            try:
                return self.infer(*pair)
            except SmoothRLError as error:
                return error

        return list((self._pool.map if self._refresh_sec is None else map)(ask, asked))

    def _plan(self, obs: Observation, query: Query) -> int | None:
        """An episode starts without a plan, and never gets one that was made for the last."""
        memory, now = query.memory, time.monotonic()
        if not self._has_answered:  # a wrong key or model is found before anything moves
            self._choose(obs)
        asked: Future[int | None] | None = memory.get("asked")
        if query.first and asked:
            asked.cancel()
        if query.first or "due" not in memory:
            memory |= {"plan": None, "due": now}
            asked = None
        if asked and asked.done():
            answer, asked = asked.result(), None
            memory["plan"] = memory["plan"] if answer is None else answer
        if not asked and now >= memory["due"]:
            asked = self._pool.submit(self._choose, obs)
            memory["due"] = now + (self._refresh_sec or 0)
        memory["asked"] = asked
        plan: int | None = memory["plan"]
        return plan

    def _choose(self, obs: Observation) -> int | None:
        """None if it did not answer, or named no choice or several."""
        text, pictures = self._describe(obs)
        seen = b"".join([text.encode(errors="replace"), *map(np.ndarray.tobytes, pictures)])
        key = hashlib.sha256(seen).digest()
        with self._guard:
            if key in self._answers:
                return self._answers[key]
        try:
            choice = self._ask(text, pictures)
        except Unavailable as error:
            self._has_answered |= isinstance(error, NoAnswer)
            if not self._has_answered:
                raise InputError(f"model.path: {error}") from None
            if str(error) != self._trouble:
                self._say(f"the head goes on without the language model: {error}")
            self._trouble = str(error)
            return None
        with self._guard:
            self._has_answered, self._trouble = True, ""
            self._answers[key] = choice
            if len(self._answers) > _CACHED:
                self._answers.popitem(last=False)
        return choice

    def _ask(self, text: str, pictures: list[Pixels]) -> int | None:
        """A small model has a favourite whatever it is shown, so here that liking is taken off."""
        if not isinstance(self._chat, LocalChat):
            return named_in(self._chat.ask(text, pictures), self._choices)
        if self._prior is None:
            *lines, question = text.splitlines()
            blank = [f"{line.partition(': ')[0]}: N/A" for line in lines if ": " in line]
            self._prior = self._chat.weigh("\n".join([*blank, question]), [], self._choices)
        return int((self._chat.weigh(text, pictures, self._choices) - self._prior).argmax())

    def _describe(self, obs: Observation) -> tuple[str, list[Pixels]]:
        flat = flatten(obs)
        if missing := [key for key in self._shown or () if key not in flat]:
            raise InputError(
                f"model.kwargs.shown: the observation has no '{missing[0]}'; choose from "
                f"{', '.join(flat)}"
            )
        flat = {k: value for k, value in flat.items() if k in ("prompt", *(self._shown or flat))}
        pictures = images_of(flat)
        lines = [str(flat.pop("prompt"))] if "prompt" in flat else []
        for key, value in flat.items():
            if (numbers := as_numbers(value)) is None:
                lines.append(f"{key}: {str(value)[:_MAX_TEXT]}")
            elif key not in pictures and numbers.size <= _MAX_NUMBERS:
                lines.append(f"{key}: {', '.join(f'{float(n):.3g}' for n in numbers.ravel())}")
        lines.append(f"{self._question} Answer with one of: {', '.join(self._choices)}.")
        return "\n".join(lines), [
            viewable(p) for p in views_of(pictures).values() if self._chat.sees
        ]


def named_in(answer: str, choices: Sequence[str]) -> int | None:
    """Longer names are looked for first, so that 'hard left' is not also 'left'."""
    names = sorted(choices, key=len, reverse=True)
    pattern = "|".join(rf"(?<!\w)({re.escape(name)})(?!\w)" for name in names)
    found = {match.lastindex or 0 for match in re.finditer(pattern, answer, re.IGNORECASE)}
    return choices.index(names[found.pop() - 1]) if len(found) == 1 else None


def _checked(actions: Sequence[str], subgoals: Sequence[str]) -> list[str]:
    names = actions or subgoals
    is_list = isinstance(names, list | tuple) and all(
        isinstance(n, str) and n.strip() for n in names
    )
    if (
        (actions and subgoals)
        or not is_list
        or not 2 <= len({n.lower() for n in names}) == len(names) <= _MAX_CHOICES
    ):
        raise InputError(
            f"a language model chooses among 2 to {_MAX_CHOICES} different names; list them as "
            "either model.kwargs.actions, in the robot's order, or model.kwargs.subgoals"
        )
    return list(names)
