"""What counts as the answer in a language model's reply."""

import re

from smoothrl.core.errors import Unavailable

_TAGS = "think|thinking|thought|reasoning"
_OPENS = re.compile(rf"<(?:{_TAGS})>|\[THINK\]|<\|channel\|>analysis", re.IGNORECASE)
_CLOSES = re.compile(
    rf"</(?:{_TAGS})>|\[/THINK\]|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)


class NoAnswer(Unavailable):
    """The model took the question, but its reply holds no whole answer."""


def answer_in(reply: str) -> str:
    """What follows the reasoning, whose opening tag may have been part of the prompt."""
    answer = _CLOSES.split(reply)[-1].strip()
    if _OPENS.search(answer):
        raise NoAnswer("the model's reply ended in the middle of its reasoning")
    if not answer:
        raise NoAnswer("the model's reply holds no answer")
    return answer
