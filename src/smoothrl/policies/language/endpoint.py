"""A model at an OpenAI-compatible endpoint, through OpenAI's own client."""

import base64
import contextlib
import json
import os
import ssl
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from smoothrl.core.errors import InputError, Unavailable
from smoothrl.core.imports import optional
from smoothrl.core.redaction import MASK
from smoothrl.core.text import printable, split_address
from smoothrl.core.waiting import backoff
from smoothrl.perception import images
from smoothrl.policies.language.answers import NoAnswer, answer_in
from smoothrl.transport.access import is_loopback
from smoothrl.transport.retry_after import retry_after_sec

KEY_VARIABLE = "SMOOTHRL_API_KEY"

_MAX_REPLY_BYTES = 2**20  # far above any answer, and little to hold in memory
_LONGEST_WAIT_SEC = 600.0  # however long a busy server asks to be left alone
_HEADERS = ("Accept", "Content-Type", "User-Agent")
_CUT_OFF = ("length", "model_length", "content_filter", "abort", "error")
_FIXES = {
    401: f"; set {KEY_VARIABLE}",
    404: "; check the model's name, and that the address ends in /v1",
}


class Refused(Unavailable):
    """The endpoint finds fault with the request itself."""


class EndpointChat:
    """It sets no limit on a reply's tokens, since reasoning counts toward one. Time is limited."""

    sees = True

    def __init__(self, url: str, name: str | None, timeout_sec: float, section: str) -> None:
        parts = split_address(url, "http", "https")
        if not parts or "@" in url:
            raise InputError(
                f"{section}.path must be an address such as http://127.0.0.1:8000/v1, with any key "
                f"in {KEY_VARIABLE}"
            )
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} must be printable ASCII on one line")
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        self._key = key
        self._timeout_sec = timeout_sec
        self._busy_until = 0.0
        self._sampling = {"temperature": 0}
        openai = optional("openai", f"{section}.path", "openai")
        self._openai = openai
        http = openai.DefaultHttpxClient(
            follow_redirects=False,  # the key and the pictures go only where they were sent
            trust_env=not is_loopback(parts.hostname or ""),
            verify=ssl.create_default_context(),
        )
        # The client's own retries would outlast the time limit, and delay a robot at every
        # decision while the server is down.
        self._client = openai.OpenAI(
            base_url=self._url, api_key=key or "none", max_retries=0, http_client=http
        )
        # What OPENAI_* variables add is meant for OpenAI, and not for whichever server this is.
        self._headers = {
            n: openai.Omit() for n in self._client.default_headers if n not in _HEADERS
        }
        self._headers["Authorization"] = f"Bearer {key}" if key else openai.Omit()
        self._headers["Connection"] = "close"  # a server may close an idle one just as it is reused
        self._name = name or self._only_model(section)

    def ask(self, text: str, pictures: Sequence[images.Pixels]) -> str:
        encoded = (base64.b64encode(images.to_jpeg(picture, 90)).decode() for picture in pictures)
        urls = [{"url": f"data:image/jpeg;base64,{data}"} for data in encoded]
        content: list[Any] = [{"type": "image_url", "image_url": url} for url in urls]
        content.append({"type": "text", "text": text})
        request = partial(
            self._client.chat.completions.with_streaming_response.create,
            model=self._name,
            messages=[{"role": "user", "content": content if pictures else text}],
        )
        sampling = self._sampling
        try:
            return self._answer(self._call(partial(request, **sampling)))
        except Refused as error:
            if not (sampling and "temperature" in str(error).lower()):
                raise
        self._sampling = {}  # a reasoning model takes only its default
        return self._answer(self._call(request))

    def _answer(self, reply: Any) -> str:
        try:
            choice = reply["choices"][0]
            content = choice["message"].get("content")
            refusal = choice["message"].get("refusal")
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if part["type"] == "text")
        except (LookupError, TypeError, AttributeError):
            raise Unavailable(
                f"{self._url} did not answer with a chat completion: {self._said(reply)}"
            ) from None
        ending = choice.get("finish_reason")
        if ending in _CUT_OFF:
            raise NoAnswer(f"the model's reply was cut off (finish_reason is {ending})")
        if refusal:
            raise NoAnswer(f"the model declined: {self._said(refusal)}")
        return answer_in(content if isinstance(content, str) else "")

    def _only_model(self, section: str) -> str:
        try:
            listed = self._call(self._client.models.with_streaming_response.list)
            names = [str(model["id"]) for model in listed["data"]]
        except (LookupError, TypeError):
            names = []
        except Unavailable as error:
            raise InputError(f"{section}.path: {error}") from None
        if len(names) != 1:
            raise InputError(
                f"{self._url} lists the models {names[:10]}; name one in {section}.name"
            )
        return names[0]

    def _call(self, request: Callable[..., Any]) -> Any:
        """A busy server is asked again once it allows that, by this call or by a later one."""
        until = time.monotonic() + self._timeout_sec
        pauses = backoff(0.5)
        trouble = f"{self._url} has asked for a pause that outlasts timeout_sec"
        while True:
            start = max(self._busy_until, time.monotonic())
            if start >= until:
                raise Unavailable(trouble)
            time.sleep(max(0.0, start - time.monotonic()))
            if self._busy_until > start:  # another thread was told to wait longer
                continue
            try:
                return self._read(request, until - start)
            except self._openai.APIStatusError as error:
                status = error.status_code
                trouble = f"{self._url} answered {status}{_FIXES.get(status, '')}"
                if said := self._said(error.body or ""):
                    trouble += f" ({said})"
                wait_sec = retry_after_sec(error.response.headers.get("Retry-After"))
                is_busy = status == 429 or (status >= 500 and wait_sec is not None)
                if not is_busy or error.code == "insufficient_quota":
                    kind = Refused if status in (400, 413, 422) else Unavailable
                    raise kind(trouble) from None
                wait_sec = min(wait_sec or next(pauses), _LONGEST_WAIT_SEC)
                self._busy_until = max(self._busy_until, time.monotonic() + wait_sec)

    def _read(self, request: Callable[..., Any], timeout_sec: float) -> Any:
        body = bytearray()
        until = time.monotonic() + timeout_sec
        try:
            with request(extra_headers=self._headers, timeout=timeout_sec) as reply:
                for piece in reply.iter_bytes():
                    body += piece
                    if time.monotonic() > until:  # some send spaces for as long as they work
                        raise TimeoutError("timed out")
                    if len(body) > _MAX_REPLY_BYTES:
                        break
        except self._openai.APIStatusError:
            raise
        except Exception as error:  # in a reply's body, the client passes on its transport's own
            raise Unavailable(f"{self._url} is unreachable: {error.__cause__ or error}") from None
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(body)
        raise Unavailable(f"{self._url} did not answer with JSON of under 1 MB")

    def _said(self, body: Any) -> str:
        """The server's own words, which may quote the key."""
        for name in ("error", "message"):
            if isinstance(body, dict):
                body = body.get(name, body)
        text = printable(str(body))
        if self._key:
            text = text.replace(self._key, MASK)
        return text[:400].strip()
