"""Asking a language or vision-language model, here or at an OpenAI-compatible endpoint."""

import re
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image

from smoothrl.core.errors import InputError, Unavailable, describe
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Array
from smoothrl.perception import images
from smoothrl.policies.language.answers import answer_in
from smoothrl.policies.language.endpoint import EndpointChat
from smoothrl.policies.precision import torch_device

_MAX_TOKENS = 8  # of a reply: enough for a name, or a yes or no
_LEAD = "The answer is"


class Chat(Protocol):
    """A model that answers one question at a time, and remembers none."""

    sees: bool  # whether it takes pictures

    def ask(self, text: str, pictures: Sequence[images.Pixels]) -> str:
        """Pictures are (h, w, 3) uint8. Raises Unavailable, of which NoAnswer is one kind."""


def open_chat(
    path: str, name: str | None, timeout_sec: float, section: str, device: str = "auto"
) -> Chat:
    """`path` is an address that ends in /v1, a model on the Hugging Face hub, or a folder."""
    if "://" in path:
        return EndpointChat(path, name, timeout_sec, section)
    return LocalChat(path, timeout_sec, section, device)


class LocalChat:
    """A model that transformers runs in this process."""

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
        self._tokenizer = getattr(self._processor, "tokenizer", self._processor)
        device = torch_device(device)
        self._model = (model.float() if device == "cpu" else model).to(device).eval()
        if self.sees and hasattr(self._processor.image_processor, "do_image_splitting"):
            # A dozen enlarged tiles show no more of a small picture.
            self._processor.image_processor.do_image_splitting = False

    def ask(self, text: str, pictures: Sequence[images.Pixels]) -> str:
        """The start of the reply, since each token is slow here, but never half a clause."""
        inputs = self._inputs(text, pictures, "")
        tokens = self._model.generate(
            **inputs, max_new_tokens=_MAX_TOKENS, do_sample=False, max_time=self._timeout_sec
        )[0, inputs["input_ids"].shape[1] :]
        reply = str(self._processor.decode(tokens, skip_special_tokens=True))
        is_whole = int(tokens[-1]) in np.ravel(self._model.generation_config.eos_token_id)
        return answer_in(reply if is_whole else re.sub(r"[\w\s/'-]+$", "", reply))

    def weigh(self, text: str, pictures: Sequence[images.Pixels], answers: Sequence[str]) -> Array:
        """The log-probability of each answer, or of its first token where those all differ."""
        import torch

        def logs(start: str) -> Any:
            with torch.inference_mode():
                logits = self._model(**self._inputs(text, pictures, start)).logits
            return logits[0, -1 - max(map(len, spelled)) :].float().log_softmax(dim=1).cpu()

        spelled = [self._tokenizer.encode(f" {a}", add_special_tokens=False) for a in answers]
        firsts = [tokens[0] for tokens in spelled]
        if len(set(firsts)) == len(answers):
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
        prompt = self._prompt(text, len(pictures), start)
        options: dict[str, Any] = {}
        if pictures:
            options["images"] = [Image.fromarray(picture) for picture in pictures]
        # As in transformers: a template has its special tokens, but for some vision models'.
        first_token = self._tokenizer.bos_token
        if not self.sees or (first_token and prompt.startswith(first_token)):
            options["add_special_tokens"] = False
        inputs = self._processor(text=prompt, return_tensors="pt", **options)
        return inputs.to(self._model.device)

    def _prompt(self, text: str, picture_count: int, start: str) -> str:
        content = [{"type": "image"} for _ in range(picture_count)]
        content.append({"type": "text", "text": text})
        options = {}
        if "enable_thinking" in str(self._processor.chat_template):
            options["enable_thinking"] = False
        prompt: str = self._processor.apply_chat_template(
            [{"role": "user", "content": content if self.sees else text}],
            add_generation_prompt=True,
            tokenize=False,
            **options,
        )
        if prompt.rstrip().endswith("<think>"):  # a model that would always reason first
            prompt += "</think>\n\n"
        if start and not prompt[-1].isspace():
            prompt += " "
        return prompt + start
