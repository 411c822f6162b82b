"""Fine-tuning a base on weighted examples, in one process or in several under `accelerate`."""

import contextlib
import inspect
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from smoothrl.core import interrupts
from smoothrl.core.errors import InputError, SmoothRLError, describe
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Array
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.trainable import trainable
from smoothrl.records.spec import HeadSpec
from smoothrl.storage.files import Tensors, read_tensors, write_tensors
from smoothrl.storage.schemas import FINE_TUNING_CHECKPOINT
from smoothrl.training.batches import Batch, Batches
from smoothrl.training.examples import Example
from smoothrl.training.free_memory import free_bytes

_USUAL_RATE = 1e-4  # for a base that names no learning rate of its own
_WARM_UP = 0.05  # of the steps
_MAX_NORM = 10.0  # of the gradient, so that one odd batch does little harm
_SAVE_EVERY_SEC = 300  # the most work that a crash loses
_PROBES = 4  # micro-batches, on which the loss is compared before and after
_EXPLODED = 1e5  # a loss: an error of 300, which is absurd even in degrees or an encoder's ticks
_MAX_RISE = 10.0  # times the first loss. Training should lower it, and noise never adds as much.
_NEGLIGIBLE = 1e-4  # a loss that the optimiser's own jitter gives a base which fitted exactly
_LEAST_SCALE = 2.0**-16  # of the loss under fp16; a gradient that overflows even then has diverged
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of one fine-tuning."""

    steps: int
    batch_size: int
    micro_batches: int  # into which a batch is split, over processes and in turn
    lr: float | None  # None is the base's own
    lora: int  # the adapters' rank, or 0 to train the base's own weights
    seed: int


class _Loss(nn.Module):
    """Data parallelism sums gradients only of what goes through `forward`."""

    def __init__(self, module: Any, device: torch.device) -> None:
        super().__init__()
        self.module = module
        self._device = device
        self._takes_pad = "is_pad" in inspect.signature(module.loss).parameters

    def forward(self, batch: Batch) -> Any:
        actions = torch.from_numpy(batch.actions).to(self._device)
        if not self._takes_pad:
            return self.module.loss(batch.observations, actions)
        is_pad = torch.from_numpy(batch.is_pad).to(self._device)
        return self.module.loss(batch.observations, actions, is_pad=is_pad)


class FineTuner:
    """A micro-batch's examples and noise depend only on the seed, its step and its number.

    So neither the number of processes nor an interruption changes the result.
    """

    def __init__(
        self,
        accelerator: Accelerator,
        pipeline: Pipeline,
        spec: HeadSpec,
        examples: Sequence[Example],
        shares: Array,
        recipe: Recipe,
    ) -> None:
        """It refuses a base that cannot be trained, or that would not fit in memory."""
        self._accelerator = accelerator
        self._recipe = recipe
        self._scaler = accelerator.scaler or torch.GradScaler(enabled=False)  # it has one for fp16
        self.module = trainable(pipeline.base)
        offsets = getattr(self.module, "action_offsets", None)
        self._batches = Batches(pipeline, spec, examples, shares, offsets)
        self._loss = _Loss(self.module, accelerator.device)
        self._rate = recipe.lr or getattr(self.module, "learning_rate", _USUAL_RATE)
        torch.manual_seed(recipe.seed)
        self._adapted = _add_adapters(self.module, recipe.lora) if recipe.lora else []
        self.module.to(accelerator.device).train()
        self._trained = {k: p for k, p in self.module.named_parameters() if p.requires_grad}
        self._check()
        self._first_loss = self._usable_first_loss()
        self._optimiser = torch.optim.AdamW(self._trained.values(), weight_decay=0, fused=True)
        self._step = 0
        self._is_torn = False  # a step is under way, so a checkpoint would be inconsistent

    def run(self, checkpoint: Path, report: Callable[[int, float], None]) -> Tensors:
        """Returns the tensors that have changed, under the base's own names."""
        if checkpoint.exists():
            self._load(checkpoint)
        model = self._accelerator.prepare(self._loss)
        saved_at = time.monotonic()
        try:
            while self._step < self._recipe.steps:
                loss = self._update(model)
                report(self._step, loss)
                if time.monotonic() - saved_at > _SAVE_EVERY_SEC:
                    self._save(checkpoint)
                    saved_at = time.monotonic()
        except KeyboardInterrupt:
            if not self._is_torn:
                self._save(checkpoint)
            raise
        self._refuse_if_diverged()
        self.module.eval()
        return self._merged() if self._adapted else _arrays(self._changing())

    def _update(self, model: nn.Module) -> float:
        loss = self._accumulate(model)
        while not self._clipped():
            loss = self._accumulate(model)
        share = rate_share(self._step, self._recipe.steps)
        self._optimiser.param_groups[0]["lr"] = self._rate * share
        with interrupts.held():
            self._is_torn = True
            self._optimiser.step()
            self._step += 1
            self._is_torn = False
        return loss

    def _accumulate(self, model: nn.Module) -> float:
        """The gradient of this step's batch. Returns its loss."""
        accelerator = self._accelerator
        recipe = self._recipe
        total = 0.0
        own = range(accelerator.process_index, recipe.micro_batches, accelerator.num_processes)
        self._optimiser.zero_grad()
        for part in own:
            rng = np.random.default_rng([recipe.seed, self._step, part])
            torch.manual_seed(int(rng.integers(2**63)))
            batch = self._batches.draw(rng, recipe.batch_size // recipe.micro_batches)
            with contextlib.nullcontext() if part == own[-1] else accelerator.no_sync(model):
                loss = model(batch) / len(own)
                accelerator.backward(loss)
            total += float(loss.detach())
        return total

    def _clipped(self) -> bool:
        """Unscale and clip the gradient. False if it overflowed, and a lower scale may mend it."""
        scale = self._scaler.get_scale()
        self._scaler.unscale_(self._optimiser)
        self._scaler.update()
        if torch.isfinite(nn.utils.clip_grad_norm_(self._trained.values(), _MAX_NORM)):
            return True
        if _LEAST_SCALE <= self._scaler.get_scale() < scale:
            return False
        raise self._diverged(f"at step {self._step}")

    def _probe_loss(self) -> float:
        """The mean loss on examples and noise that are the same at every call."""
        size = self._recipe.batch_size // self._recipe.micro_batches
        rng = np.random.default_rng(self._recipe.seed)
        torch.manual_seed(self._recipe.seed)
        with torch.no_grad(), _buffers_kept(self.module):
            losses = [self._loss(self._batches.draw(rng, size)) for _ in range(_PROBES)]
        return float(torch.stack(losses).mean())

    def _usable_first_loss(self) -> float:
        """A base's normaliser may divide by the spread of an action that never varied."""
        loss = self._probe_loss()
        if loss < _EXPLODED:
            return loss
        self.module.eval()
        self._batches.keep_constant_actions()
        self.module.train()
        loss = self._probe_loss()
        if loss < _EXPLODED:
            return loss
        raise InputError(
            f"the base's loss on what the robot did is {loss:.3g} before any training; if it "
            "divides by the spread of its demonstrations, give that spread a lower limit"
        )

    def _refuse_if_diverged(self) -> None:
        loss = self._probe_loss()
        allowed = _MAX_RISE * max(abs(self._first_loss), _NEGLIGIBLE)
        if not math.isfinite(loss) or loss - self._first_loss > allowed:
            raise self._diverged(f"from a loss of {self._first_loss:.3g} to {loss:.3g}")

    def _diverged(self, how: str) -> SmoothRLError:
        return SmoothRLError(
            f"fine-tuning diverged {how}; use a new --out, and an --lr below {self._rate:g}"
        )

    def _check(self) -> None:
        """Two small batches show that it trains, and how its memory grows with an example."""
        if not self._trained:
            raise InputError("no parameter of the base requires a gradient; add --lora 16")
        is_half = any(p.element_size() < 4 for p in self._trained.values())
        if is_half and self._scaler.is_enabled():
            raise InputError(
                "accelerate's fp16 needs float32 weights, and the base trains 16-bit ones; "
                "launch it with --mixed_precision=bf16"
            )
        size = self._recipe.batch_size // self._recipe.micro_batches
        device = self._accelerator.device
        with _buffers_kept(self.module):
            few, more = (self._kept_for_backward(count) for count in (2, 3))
        weights = sum(p.numel() * p.element_size() for p in self._trained.values())
        needed = 3 * weights + max(0, more - few) * size  # gradients, and Adam's two moments
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
        else:
            free = free_bytes() // self._accelerator.num_processes
        if needed > free:
            fix = "add --lora 16" if 3 * weights > free else "raise --micro-batches"
            raise InputError(
                f"fine-tuning needs about {needed / 1e9:.1f} GB beside the base itself, and "
                f"{free / 1e9:.1f} GB are free on {device}; {fix}"
            )

    def _kept_for_backward(self, count: int) -> int:
        kept: dict[int, int] = {}

        def note(tensor: Tensor) -> Tensor:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        batch = self._batches.draw(np.random.default_rng(0), count)
        try:
            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                loss = self._loss(batch)
            is_usable = torch.is_tensor(loss) and not loss.ndim and loss.requires_grad
        except Exception as error:
            raise InputError(f"the base's loss failed on a batch: {describe(error)}") from error
        if not (is_usable and loss.isfinite()):
            raise InputError(
                f"the base's loss must be one finite number with a gradient, not {loss!s:.80}"
            )
        return sum(kept.values())

    def _changing(self) -> dict[str, Tensor]:
        """Buffers too, since training moves a batch norm's statistics."""
        stored = self.module.state_dict()
        return self._trained | {k: v for k, v in self.module.named_buffers() if k in stored}

    def _merged(self) -> Tensors:
        """The adapters go into the layers' own weights, so inference needs no `peft`."""
        for name in self._adapted:
            layer = self.module.get_submodule(name)
            layer.merge()
            self.module.set_submodule(name, layer.get_base_layer())
        self._trained = {f"{n}.weight": self.module.get_submodule(n).weight for n in self._adapted}
        return _arrays(self._changing())

    def _moments(self) -> Iterator[tuple[str, Tensor, str]]:
        for name, parameter in self._trained.items():
            yield from ((f"{moment}/{name}", parameter, moment) for moment in _MOMENTS)

    @interrupts.held()
    def _save(self, path: Path) -> None:
        if self._accelerator.is_main_process:
            state = self._optimiser.state
            moments = {key: state[p][m] for key, p, m in self._moments() if state.get(p)}
            arrays = _arrays(self._changing() | moments)
            write_tensors(path, FINE_TUNING_CHECKPOINT, arrays, {"step": self._step})

    def _load(self, path: Path) -> None:
        try:
            arrays, about = read_tensors(path, FINE_TUNING_CHECKPOINT)
        except InputError as error:
            raise InputError(f"{error}; delete it, to start again") from None
        self._step = about["step"]
        for name, tensor in self._changing().items():
            tensor.detach().copy_(torch.from_numpy(arrays[name]))
        for key, parameter, moment in self._moments():
            if key in arrays:
                kind = torch.float32 if moment == "step" else parameter.dtype
                value = torch.tensor(arrays[key], dtype=kind, device=parameter.device)
                self._optimiser.state[parameter][moment] = value


@contextlib.contextmanager
def _buffers_kept(module: nn.Module) -> Iterator[None]:
    """A batch that is only a trial must not move a batch norm's statistics."""
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    yield
    for name, buffer in module.named_buffers():
        buffer.copy_(before[name])


def rate_share(step: int, steps: int) -> float:
    """A short linear rise, and then half a cosine."""
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def _add_adapters(module: nn.Module, rank: int) -> list[str]:
    """To the linear layers that the base itself trains, or to all if it is frozen whole."""
    peft = optional("peft", "--lora", "peft")
    # Attention reads its output layer's weight directly, so an adapter there would never run.
    layers = {name: m for name, m in module.named_modules() if type(m) is nn.Linear}
    names = [name for name, layer in layers.items() if layer.weight.requires_grad] or list(layers)
    if not names:
        raise InputError(
            "--lora adapts torch.nn.Linear layers, and the base has none; leave it out"
        )
    most = max(min(layers[name].weight.shape) for name in names)
    if rank > most:
        raise InputError(f"no layer of the base has a rank above {most}; give --lora a smaller one")
    pattern = "|".join(map(re.escape, names))  # a list would match the ends of other names too
    peft.inject_adapter_in_model(
        peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=pattern), module
    )
    return names


def _arrays(tensors: dict[str, Tensor]) -> Tensors:
    """NumPy has no bfloat16."""
    wide = {k: v.float() if v.dtype == torch.bfloat16 else v for k, v in tensors.items()}
    return {name: tensor.detach().cpu().numpy() for name, tensor in wide.items()}
