"""`smoothrl finetune`: a new base from what the robot did, in a folder of its own."""

import hashlib
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from smoothrl.config.schema import Config, ModelConfig
from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Message
from smoothrl.core.text import warn
from smoothrl.launch.objects import is_object, open_base
from smoothrl.monitoring.progress import Countdown
from smoothrl.policies.identity import identity
from smoothrl.policies.loading import LOCAL_BACKENDS, backend_of
from smoothrl.policies.pipeline import Pipeline
from smoothrl.records import changes, events
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.run.pairs import Evidence, matched, write_evidence
from smoothrl.run.verdict import finding_on, verdict_of
from smoothrl.storage.files import Tensors, read_tensors, write_record, write_tensors
from smoothrl.storage.robot_notes import TUNED_ON, note_robot
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import BASE_WEIGHTS, FINE_TUNING
from smoothrl.workflows import trials
from smoothrl.workflows.options import RunOptions
from smoothrl.workflows.recorded import config_for, recorded_runs, spec_of

if TYPE_CHECKING:
    from smoothrl.training.fine_tuning import FineTuner

_OF_THE_REWARD = ("train.reward", "reward_model.")  # the run's scores and critics stand as they are


@dataclass(frozen=True)
class AskedRecipe:
    """The arguments of the command, not yet checked."""

    steps: int
    batch_size: int
    micro_batches: int | None  # None is 2, or one for each process
    lr: float | None  # None is the base's own
    lora: int  # the adapters' rank. 0 trains the whole base.


def finetune(
    options: RunOptions, folders: Sequence[Path], out: Path, asked: AskedRecipe
) -> Message | None:
    """Of several processes, only the first returns a result."""
    optional("accelerate", "fine-tuning", "accelerate peft")
    tuning = _FineTuning(options, folders, out, asked)
    if not tuning.is_trained():
        tuning.train()
    tuning.accelerator.end_training()
    if not tuning.accelerator.is_main_process:
        return None
    factory = options.base if callable(options.base) else None  # the folder has all the rest
    from_folder = replace(options, file=None, overrides=(), base=factory)
    return {
        "folder": str(out),
        "episodes": tuning.episodes,
        "steps": tuning.recipe.steps,
        "processes": tuning.accelerator.num_processes,
        **_evaluate(RunFolder(out), tuning.config, from_folder),
    }


class _FineTuning:
    """One process's part. All the input that needs no base is checked when it is made."""

    def __init__(
        self, options: RunOptions, folders: Sequence[Path], out: Path, asked: AskedRecipe
    ) -> None:
        from accelerate import Accelerator, DistributedDataParallelKwargs

        from smoothrl.training.fine_tuning import Recipe

        if is_object(options.base, "infer"):
            raise InputError("fine-tuning would change your base object; pass its class instead")
        self._options = options
        self._out = out
        self._sources = recorded_runs(folders, options.accepts_changes)
        self.config = config_for(self._sources, options, ("environment.name",), _OF_THE_REWARD)
        self._spec = spec_of(self._sources[0], self.config)
        if not self._spec.corrects or backend_of(self.config.model) not in LOCAL_BACKENDS:
            raise InputError(
                "fine-tuning needs a base whose chunks were corrected, loaded in this process; for "
                "a server's, add model.path=CHECKPOINT"
            )
        self.accelerator = Accelerator(
            cpu=self.config.model.device == "cpu",
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
        )
        checked = _checked(asked, self.accelerator.num_processes)
        self.recipe = Recipe(**vars(checked), seed=self.config.train.seed)
        self.episodes = sum(s.is_trial for run in self._sources for s in run.training.summaries())
        self._is_begun = _is_begun(out, self._record())

    def is_trained(self) -> bool:
        return self._is_begun and RunFolder(self._out).registry().latest > 0

    def train(self) -> None:
        """Only the first process writes to the folder."""
        tuner = self._make_tuner()
        run = RunFolder(self._out)
        checkpoint = self._out / "checkpoint.safetensors"
        steps = self.recipe.steps
        self.accelerator.wait_for_everyone()  # they have all looked at the folder
        if not self.accelerator.is_main_process:
            tuner.run(checkpoint, lambda _step, _loss: None)
            return
        if not self._is_begun:
            # It names the new base from the start, so that nothing runs the old one in its place.
            with RunFolder.create(self._out, _with_new_base(self.config, self._out)) as new:
                write_record(new.fine_tuning_file, FINE_TUNING, self._record(), indent=2)
                new.take_views(self._sources[0])
        with run.lock():
            countdown = Countdown("Step", steps, self._options.progress)
            changed = tuner.run(checkpoint, countdown.advance)
            self._publish(run, tuner.module, changed)
            checkpoint.unlink(missing_ok=True)

    def _publish(self, run: RunFolder, module: Any, changed: Tensors) -> None:
        """The base's folder appears whole, or not at all."""
        folder = run.path / "base"
        partial = run.path / "base.partial"
        for leftover in (folder, partial):  # of an earlier try that was cut off
            shutil.rmtree(leftover, ignore_errors=True)
        weights = self._write_base(partial, module, changed)
        note_robot(partial / TUNED_ON, self._spec)
        partial.rename(folder)
        run.write_config(_with_new_base(self.config, run.path))
        # On hardware, it has to win `smoothrl compare` first.
        is_current = self.config.environment.sim and not _is_evaluated(self.config)
        run.registry().publish_base(folder / weights.name, self.episodes, is_current)

    def _write_base(self, folder: Path, module: Any, changed: Tensors) -> Path:
        """Returns the file of its weights."""
        model = self.config.model
        if backend_of(model) == "lerobot":
            module.save_checkpoint(folder)
            return folder / "model.safetensors"
        if model.weights:
            changed = read_tensors(Path(model.weights), BASE_WEIGHTS)[0] | changed
        weights = folder / "weights.safetensors"
        write_tensors(weights, BASE_WEIGHTS, changed, {"steps": self.recipe.steps})
        return weights

    def _make_tuner(self) -> "FineTuner":
        from smoothrl.training.examples import examples_of
        from smoothrl.training.fine_tuning import FineTuner

        config = self.config
        first = self._sources[0]
        model = _for_training(config.model, str(self.accelerator.device))
        base = open_base(config.model_copy(update={"model": model}), self._options.base, self._emit)
        change = changes.in_base(first.base_of(self._spec), identity(base, model))
        if change and not self._options.accepts_changes:
            raise InputError(f"{first.path} was recorded with {change}; {changes.FIX}")
        examples, shares = examples_of(self._sources, self._spec, config.train.demos, self._emit)
        pipeline = Pipeline(base, model)
        return FineTuner(self.accelerator, pipeline, self._spec, examples, shares, self.recipe)

    def _record(self) -> Message:
        """All that must be the same for a fine-tuning to be resumed."""
        model = self.config.model
        mapping = model.model_dump_json(include={"kwargs", "inputs", "actions"})
        data = {
            "episodes": self.episodes,
            "train.demos": self.config.train.demos,
            "model settings of the checksum": hashlib.sha256(mapping.encode()).hexdigest()[:16],
        }
        return {
            "runs": [run.id for run in self._sources],
            "recipe": vars(self.recipe) | data,
            "earlier": model.model_dump(include={"path", "weights", "inference_backend"}),
        }

    def _emit(self, event: events.Event) -> None:
        if self.accelerator.is_main_process and isinstance(event, events.Warning):
            warn(event.text)


def _checked(asked: AskedRecipe, processes: int) -> AskedRecipe:
    parts = asked.micro_batches or max(2, processes)
    counts = {"steps": asked.steps, "batch-size": asked.batch_size, "micro-batches": parts}
    if asked.lora:
        counts["lora"] = asked.lora
    for name, value in counts.items():
        if not (isinstance(value, int) and 1 <= value <= 10**9):
            raise InputError(f"--{name} must be a whole number from 1 to 10^9, not {value!r}")
    if asked.lr is not None and not 0 < asked.lr <= 1:
        raise InputError(f"--lr must be above 0 and at most 1, not {asked.lr!r}")
    if parts % processes or asked.batch_size % parts:
        raise InputError(
            f"--batch-size ({asked.batch_size}) must be a multiple of --micro-batches "
            f"({parts}), and that of the number of processes ({processes})"
        )
    return replace(asked, micro_batches=parts)


def _is_begun(out: Path, record: Message) -> bool:
    """Whether the folder holds this same fine-tuning, finished or not."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return False
    stored = RunFolder(out).fine_tuning() if out.is_dir() else None
    if not stored:
        raise InputError(f"{out} already exists and is never overwritten; choose another --out")
    then = _flat(stored)
    for key, value in _flat(record).items():
        if then.get(key) != value:
            raise InputError(
                f"{out} was begun with {key} {then.get(key)}, and here that is {value}; repeat its "
                "command to go on, or choose another --out"
            )
    return True


def _flat(record: Message) -> Message:
    return {"runs": record["runs"], **record["recipe"], **record["earlier"]}


def _for_training(model: ModelConfig, device: str) -> ModelConfig:
    own: Message = {"precision": "fp32", "encoder": "none"}
    if backend_of(model) == "lerobot":  # real-time chunking would be saved with the checkpoint
        own |= {"device": device, "kwargs": model.kwargs | {"prefix": False}}
    return model.model_copy(update=own)


def _with_new_base(config: Config, out: Path) -> Config:
    """A LeRobot policy becomes a checkpoint of its own. Any other base gets `model.weights`."""
    folder = out.resolve() / "base"
    own: Message = {"weights": str(folder / "weights.safetensors")}
    if backend_of(config.model) == "lerobot":
        own = {"path": str(folder), "weights": None}
    return config.model_copy(update={"model": config.model.model_copy(update=own)})


def _is_evaluated(config: Config) -> bool:
    """Only a simulation is started unasked."""
    return bool(config.environment.sim and config.eval.episodes)


def _evaluate(run: RunFolder, config: Config, options: RunOptions) -> Message:
    """The new base becomes current once its trials are over, if it is ahead of the old one."""
    registry = run.registry()
    is_decided = registry.current or any(e["action"] != "publish" for e in registry.events())
    if is_decided or not _is_evaluated(config):
        return {"earlier": None, "fine_tuned": None, "verdict": None, **registry.slots()}
    if options.progress:
        print("evaluating the earlier base, and then the fine-tuned one", file=sys.stderr)
    earlier = trials.evaluate(options, run.path, 0, None, None)
    new = trials.evaluate(options, run.path, 1, None, None)
    ours = _last_trials(run, 1, config.eval.episodes)
    others = _last_trials(run, 0, config.eval.episodes)
    write_evidence(run, Evidence(1, is_blind=False, pairs=matched(others, ours)))
    finding = finding_on(run, 1)
    registry.promote(0 if finding.is_behind else 1, "finetune", finding.text)
    verdict = verdict_of(run).to_message()
    return {"earlier": earlier, "fine_tuned": new, "verdict": verdict, **registry.slots()}


def _last_trials(run: RunFolder, version: int, count: int) -> list[EpisodeSummary]:
    """Only so many, since an evaluation that was cut off had the same start states."""
    return [trial for trial in run.trials_of(version)[-count:] if trial.has_outcome]
