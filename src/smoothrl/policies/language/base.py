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

_MAX_CHOICES = 256  # each is listed in every question
_MAX_TEXT = 4000  # characters shown of one key
_MAX_NUMBERS = 32  # a longer array means nothing to a language model, and is left out
_CACHED = 4096  # answers
_AT_ONCE = 32  # questions to an endpoint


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
        is_remote = "://" in model.path
        if model.inference_backend == "openai" and not is_remote:
            raise InputError("model.path must be an address such as http://127.0.0.1:8000/v1")
        self._chat = open_chat(model.path, name, timeout_sec, "model", model.device)
        self._are_actions = bool(actions)
        self._question = str(question)
        self._say = say
        self.metadata = {"choices": len(actions)} if actions else {}
        self._shown = [shown] if isinstance(shown, str) else shown
        self._refresh_sec = refresh_sec
        self._pool = ThreadPoolExecutor(_AT_ONCE if is_remote else 1)
        self._answers: OrderedDict[bytes, int | None] = OrderedDict()
        self._prior: Array | None = None
        self._guard = threading.Lock()
        self._trouble = ""  # the latest failure, so that it is told only once
        self._has_answered = False

    def infer(self, obs: Observation, query: Query | None = None) -> Message:
        query = query or Query(obs)
        choice = self._choose(obs) if self._refresh_sec is None else self._plan(obs, query)
        features = np.zeros(len(self._choices) + 1, bool)  # the last stands for no choice
        features[-1 if choice is None else choice] = True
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

        if self._refresh_sec is None:
            return list(self._pool.map(ask, asked))
        return [ask(pair) for pair in asked]  # a planner waits for no answer

    def _plan(self, obs: Observation, query: Query) -> int | None:
        """An episode starts without a plan, and never gets one that was made for the last."""
        memory = query.memory
        now = time.monotonic()
        if not self._has_answered:  # a wrong key or model is found before anything moves
            self._choose(obs)
        asked: Future[int | None] | None = memory.get("asked")
        if query.first and asked:
            asked.cancel()
        if query.first or "due" not in memory:
            memory |= {"plan": None, "due": now}
            asked = None
        if asked and asked.done():
            answer = asked.result()
            asked = None
            if answer is not None:
                memory["plan"] = answer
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
            if isinstance(error, NoAnswer):
                self._has_answered = True
            if not self._has_answered:
                raise InputError(f"model.path: {error}") from None
            if str(error) != self._trouble:
                self._say(f"the head goes on without the language model: {error}")
            self._trouble = str(error)
            return None
        with self._guard:
            self._has_answered = True
            self._trouble = ""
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
        if self._shown:
            flat = {key: value for key, value in flat.items() if key in ("prompt", *self._shown)}
        pictures = images_of(flat)
        lines = [str(flat.pop("prompt"))] if "prompt" in flat else []
        for key, value in flat.items():
            numbers = as_numbers(value)
            if numbers is None:
                lines.append(f"{key}: {str(value)[:_MAX_TEXT]}")
            elif key not in pictures and numbers.size <= _MAX_NUMBERS:
                lines.append(f"{key}: {', '.join(f'{float(n):.3g}' for n in numbers.ravel())}")
        lines.append(f"{self._question} Answer with one of: {', '.join(self._choices)}.")
        text = "\n".join(lines)
        if not self._chat.sees:
            return text, []
        return text, [viewable(picture) for picture in views_of(pictures).values()]


def named_in(answer: str, choices: Sequence[str]) -> int | None:
    """Longer names are looked for first, so that 'hard left' is not also 'left'."""
    names = sorted(choices, key=len, reverse=True)
    pattern = "|".join(rf"(?<!\w)({re.escape(name)})(?!\w)" for name in names)
    found = {match.lastindex or 0 for match in re.finditer(pattern, answer, re.IGNORECASE)}
    return choices.index(names[found.pop() - 1]) if len(found) == 1 else None


def _checked(actions: Sequence[str], subgoals: Sequence[str]) -> list[str]:
    names = actions or subgoals
    if (actions and subgoals) or not _are_choices(names):
        raise InputError(
            f"a language model chooses among 2 to {_MAX_CHOICES} different names; list them as "
            "either model.kwargs.actions, in the robot's order, or model.kwargs.subgoals"
        )
    return list(names)


def _are_choices(names: Sequence[str]) -> bool:
    if not isinstance(names, list | tuple) or not 2 <= len(names) <= _MAX_CHOICES:
        return False
    if not all(isinstance(name, str) and name.strip() for name in names):
        return False
    return len({name.lower() for name in names}) == len(names)
