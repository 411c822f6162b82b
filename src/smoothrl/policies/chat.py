"""Asking a language or vision-language model, here or at an OpenAI-compatible endpoint."""

import base64
import http.client
import json
import os
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image

from smoothrl.core import images
from smoothrl.core.errors import InputError, Unavailable, describe
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Array
from smoothrl.core.text import split_address
from smoothrl.policies.precision import torch_device
from smoothrl.transport.access import is_loopback

KEY_VARIABLE = "SMOOTHRL_API_KEY"

_MAX_REPLY_BYTES = 2**20
_LEAD = "The answer is"


class Chat(Protocol):
    sees: bool  # whether it takes pictures

    def ask(self, text: str, pictures: Sequence[images.Pixels], max_tokens: int) -> str:
        """Pictures are (h, w, 3) uint8. Raises Unavailable."""


def open_chat(
    path: str, name: str | None, timeout_sec: float, section: str, device: str = "auto"
) -> Chat:
    """`path` is an address that ends in /v1, a model on the Hugging Face hub, or a folder."""
    if "://" in path:
        return EndpointChat(path, name, timeout_sec, section)
    return LocalChat(path, timeout_sec, section, device)


class LocalChat:
    def __init__(self, path: str, timeout_sec: float, section: str, device: str) -> None:
        transformers = optional("transformers", f"the model {path}", "transformers")
        transformers.utils.logging.disable_progress_bar()
        transformers.utils.logging.set_verbosity_error()
        self._timeout_sec = timeout_sec
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(path)
            self.sees = hasattr(self._processor, "image_processor")
            kind = "AutoModelForImageTextToText" if self.sees else "AutoModelForCausalLM"
            model = getattr(transformers, kind).from_pretrained(path, use_safetensors=True)
        except Exception as error:
            raise InputError(
                f"{section}.path: cannot load {path}: {describe(error)[:300]}; name a "
                "language or vision-language model on the Hugging Face hub, or its folder"
            ) from error
        device = torch_device(device)
        self._model = (model.float() if device == "cpu" else model).to(device).eval()
        if self.sees and hasattr(sight := self._processor.image_processor, "do_image_splitting"):
            sight.do_image_splitting = False  # a dozen enlarged tiles show no more of a small one

    def ask(self, text: str, pictures: Sequence[images.Pixels], max_tokens: int) -> str:
        inputs = self._inputs(text, pictures, "")
        tokens = self._model.generate(
            **inputs, max_new_tokens=max_tokens, do_sample=False, max_time=self._timeout_sec
        )
        start = inputs["input_ids"].shape[1]
        return str(self._processor.decode(tokens[0, start:], skip_special_tokens=True))

    def weigh(self, text: str, pictures: Sequence[images.Pixels], answers: Sequence[str]) -> Array:
        """The log-probability of each answer, or of its first token where those all differ."""
        import torch

        def logs(start: str) -> Any:
            with torch.inference_mode():
                logits = self._model(**self._inputs(text, pictures, start)).logits
            return logits[0, -1 - max(map(len, spelled)) :].float().log_softmax(dim=1).cpu()

        tokenizer = getattr(self._processor, "tokenizer", self._processor)
        spelled = [tokenizer.encode(f" {answer}", add_special_tokens=False) for answer in answers]
        if len(set(firsts := [tokens[0] for tokens in spelled])) == len(answers):
            return np.asarray(logs(_LEAD)[-1, firsts], np.float32)
        sums = [
            logs(f"{_LEAD} {answer}")[range(-len(tokens) - 1, -1), tokens].sum()
            for answer, tokens in zip(answers, spelled, strict=True)
        ]
        return np.array(sums, np.float32)

    def _inputs(self, text: str, pictures: Sequence[images.Pixels], start: str) -> Any:
        """`start` is how the model's reply begins."""
        if pictures and not self.sees:
            raise Unavailable("this model takes no pictures; name a vision-language model")
        content = [*[{"type": "image"}] * len(pictures), {"type": "text", "text": text}]
        prompt = self._processor.apply_chat_template(
            [{"role": "user", "content": content if self.sees else text}],
            add_generation_prompt=True,
            tokenize=False,
        )
        prompt += " " * bool(start and not prompt[-1].isspace()) + start
        seen = {"images": [Image.fromarray(picture) for picture in pictures]} if pictures else {}
        return self._processor(text=prompt, return_tensors="pt", **seen).to(self._model.device)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """The key and the pictures go only to the address that was named."""


class EndpointChat:
    sees = True

    def __init__(self, url: str, name: str | None, timeout_sec: float, section: str) -> None:
        if not (parts := split_address(url, "http", "https")) or "@" in url:
            raise InputError(
                f"{section}.path must be an address such as http://127.0.0.1:8000/v1, with any key "
                f"in {KEY_VARIABLE}"
            )
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        self._timeout_sec = timeout_sec
        proxies = urllib.request.ProxyHandler({} if is_loopback(parts.hostname or "") else None)
        self._opener = urllib.request.build_opener(proxies, _NoRedirects)
        self._headers = {"Content-Type": "application/json"}
        if key := os.environ.get(KEY_VARIABLE, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{KEY_VARIABLE} must be printable ASCII on one line")
            self._headers["Authorization"] = f"Bearer {key}"
        self._name = name or self._only_model(section)

    def ask(self, text: str, pictures: Sequence[images.Pixels], max_tokens: int) -> str:
        encoded = (base64.b64encode(images.to_jpeg(picture, 90)).decode() for picture in pictures)
        urls = [{"url": f"data:image/jpeg;base64,{data}"} for data in encoded]
        content: list[Any] = [{"type": "image_url", "image_url": url} for url in urls]
        content.append({"type": "text", "text": text})
        request = {"model": self._name, "max_tokens": max_tokens, "temperature": 0}
        message = {"role": "user", "content": content if pictures else text}
        reply = self._call("chat/completions", {**request, "messages": [message]})
        try:
            return str(reply["choices"][0]["message"]["content"])
        except (LookupError, TypeError):
            raise Unavailable(f"{self._url} did not answer with a chat completion") from None

    def _only_model(self, section: str) -> str:
        try:
            names = [str(model["id"]) for model in self._call("models", None)["data"]]
        except (LookupError, TypeError):
            names = []
        except Unavailable as error:
            raise InputError(f"{section}.path: {error}") from None
        if len(names) != 1:
            raise InputError(
                f"{self._url} lists the models {names[:10]}; name one in {section}.name"
            )
        return names[0]

    def _call(self, route: str, body: Any) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self._url}/{route}", data, self._headers)
        try:
            with self._opener.open(request, timeout=self._timeout_sec) as reply:
                return json.loads(reply.read(_MAX_REPLY_BYTES))
        except urllib.error.HTTPError as error:
            error.close()
            fix = {
                401: f"; set {KEY_VARIABLE}",
                404: "; check the model's name, and that the address ends in /v1",
            }
            raise Unavailable(
                f"{self._url} answered {error.code}{fix.get(error.code, '')}"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(
                f"{self._url} is unreachable: {getattr(error, 'reason', error)}"
            ) from None
        except (ValueError, RecursionError):
            raise Unavailable(f"{self._url} did not answer with JSON of under 1 MB") from None
