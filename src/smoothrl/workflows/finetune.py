"""`smoothrl finetune`: a new base from what the robot did, in a folder of its own."""

import hashlib
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from smoothrl.config.schema import Config, ModelConfig
from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Message
from smoothrl.core.text import warn
from smoothrl.launch.objects import is_object, open_base
from smoothrl.monitoring.analysis.summary import against_base
from smoothrl.monitoring.progress import Countdown
from smoothrl.policies.identity import identity
from smoothrl.policies.loading import LOCAL_BACKENDS, backend_of
from smoothrl.policies.pipeline import Pipeline
from smoothrl.records import changes, events
from smoothrl.storage.files import Tensors, read_tensors, write_record, write_tensors
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import BASE_WEIGHTS, FINE_TUNING
from smoothrl.workflows import trials
from smoothrl.workflows.options import RunOptions
from smoothrl.workflows.recorded import config_for, recorded_runs, spec_of

_OF_THE_REWARD = ("train.reward", "reward_model.")  # the run's scores and critics stand as they are


def finetune(
    options: RunOptions, folders: Sequence[Path], out: Path, asked: Message
) -> Message | None:
    """`asked` is the recipe. Of several processes, only the first returns a result."""
    accelerate = optional("accelerate", "fine-tuning", "accelerate peft")
    from smoothrl.training.examples import examples_of
    from smoothrl.training.fine_tuning import FineTuner, Recipe

    if is_object(options.base, "infer"):
        raise InputError("fine-tuning would change your base object; pass its class instead")
    sources = recorded_runs(folders, options.accepts_changes)
    config = config_for(sources[0], options, ("environment.name",), _OF_THE_REWARD)
    spec = spec_of(sources[0], config)
    if not spec.corrects or backend_of(config.model) not in LOCAL_BACKENDS:
        raise InputError(
            "fine-tuning needs a base whose chunks were corrected, loaded in this process; for a "
            "server's, add model.path=CHECKPOINT"
        )
    unused = accelerate.DistributedDataParallelKwargs(find_unused_parameters=True)
    accelerator = accelerate.Accelerator(cpu=config.model.device == "cpu", kwargs_handlers=[unused])
    recipe = Recipe(**_checked(asked, accelerator.num_processes), seed=config.train.seed)
    earlier = config.model.model_dump(include={"path", "weights", "inference_backend"})
    episodes = sum(s.is_trial for source in sources for s in source.training.summaries())
    mapping = config.model.model_dump_json(include={"kwargs", "inputs", "actions"})
    data = {"episodes": episodes, "train.demos": config.train.demos}
    data["model settings of the checksum"] = hashlib.sha256(mapping.encode()).hexdigest()[:16]
    record = {
        "runs": [run.id for run in sources],
        "recipe": vars(recipe) | data,
        "earlier": earlier,
    }
    is_main, is_begun = accelerator.is_main_process, _is_begun(out, record)

    def emit(event: events.Event) -> None:
        if is_main and isinstance(event, events.Warning):
            warn(event.text)

    if not (is_begun and RunFolder(out).registry().latest):
        model = _for_training(config.model, str(accelerator.device))
        base = open_base(config.model_copy(update={"model": model}), options.base, emit)
        change = changes.in_base(sources[0].base_of(spec), identity(base, model))
        if change and not options.accepts_changes:
            raise InputError(f"{sources[0].path} was recorded with {change}; {changes.FIX}")
        examples, shares = examples_of(sources, spec, config.train.demos, emit)
        tuner = FineTuner(
            accelerator, Pipeline(base, model), spec.declared, examples, shares, recipe
        )
        accelerator.wait_for_everyone()  # they have all looked at the folder
        if is_main and not is_begun:
            with RunFolder.create(out, config) as new:
                write_record(new.fine_tuning_file, FINE_TUNING, record, indent=2)
        with ExitStack() as stack:
            if is_main:
                stack.enter_context(RunFolder(out).lock())
            report = Countdown("Step", recipe.steps, is_main and options.progress).advance
            changed = tuner.run(checkpoint := out / "checkpoint.safetensors", report)
            if is_main:
                _publish(RunFolder(out), config, tuner.module, changed, recipe.steps, episodes)
                checkpoint.unlink(missing_ok=True)
    accelerator.end_training()
    if not is_main:
        return None
    result = {"folder": str(out), "episodes": episodes, "steps": recipe.steps}
    result["processes"] = accelerator.num_processes
    factory = options.base if callable(options.base) else None  # the folder has all the rest
    return result | _evaluate(
        RunFolder(out), config, replace(options, file=None, overrides=(), base=factory)
    )


def _checked(asked: Message, processes: int) -> Message:
    parts = asked["micro_batches"] or max(2, processes)
    whole = {"steps": asked["steps"], "batch-size": asked["batch_size"], "micro-batches": parts}
    for name, value in (whole | {"lora": asked["lora"] or 1}).items():
        if not (isinstance(value, int) and 1 <= value <= 10**9):
            raise InputError(f"--{name} must be a whole number from 1 to 10^9, not {value!r}")
    if asked["lr"] is not None and not 0 < asked["lr"] <= 1:
        raise InputError(f"--lr must be above 0 and at most 1, not {asked['lr']!r}")
    if parts % processes or asked["batch_size"] % parts:
        raise InputError(
            f"--batch-size ({asked['batch_size']}) must be a multiple of --micro-batches "
            f"({parts}), and that of the number of processes ({processes})"
        )
    return asked | {"micro_batches": parts}


def _is_begun(out: Path, record: Message) -> bool:
    """Whether the folder holds this same fine-tuning, finished or not."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return False
    if not (out.is_dir() and (stored := RunFolder(out).fine_tuning())):
        raise InputError(f"{out} already exists and is never overwritten; choose another --out")
    then, now = ({"runs": r["runs"], **r["recipe"], **r["earlier"]} for r in (stored, record))
    if key := next((key for key in now if then.get(key) != now[key]), None):
        raise InputError(
            f"{out} was begun with {key} {then.get(key)}, and here that is {now[key]}; repeat its "
            "command to go on, or choose another --out"
        )
    return True


def _for_training(model: ModelConfig, device: str) -> ModelConfig:
    own: Message = {"precision": "fp32", "encoder": "none"}
    if backend_of(model) == "lerobot":  # real-time chunking would be saved with the checkpoint
        own |= {"device": device, "kwargs": model.kwargs | {"prefix": False}}
    return model.model_copy(update=own)


def _publish(
    run: RunFolder, config: Config, module: Any, changed: Tensors, steps: int, episodes: int
) -> None:
    """A LeRobot policy becomes a checkpoint of its own. Any other base gets `model.weights`."""
    folder = run.path.resolve() / "base"
    shutil.rmtree(folder, ignore_errors=True)  # of an earlier try that was cut off
    own: Message
    if backend_of(config.model) == "lerobot":
        module.save_checkpoint(folder)
        weights, own = folder / "model.safetensors", {"path": str(folder), "weights": None}
    else:
        if earlier := config.model.weights:
            changed = read_tensors(Path(earlier), BASE_WEIGHTS)[0] | changed
        weights = folder / "weights.safetensors"
        write_tensors(weights, BASE_WEIGHTS, changed, {"steps": steps})
        own = {"weights": str(weights)}
    run.write_config(config.model_copy(update={"model": config.model.model_copy(update=own)}))
    run.registry().publish_base(weights, episodes, is_current=not _is_evaluated(config))


def _is_evaluated(config: Config) -> bool:
    """Only a simulation is started unasked."""
    return bool(config.environment.sim and config.eval.episodes)


def _evaluate(run: RunFolder, config: Config, options: RunOptions) -> Message:
    """The new base becomes current once its trials are over, unless it is clearly worse."""
    registry = run.registry()
    is_decided = registry.current or any(e["action"] != "publish" for e in registry.events())
    if is_decided or not _is_evaluated(config):
        return {"earlier": None, "fine_tuned": None, "verdict": None, **registry.slots()}
    if options.progress:
        print("evaluating the earlier base, and then the fine-tuned one", file=sys.stderr)
    earlier, new = (trials.evaluate(options, run.path, version, None, None) for version in (0, 1))
    # An evaluation that was cut off had the same start states.
    latest = (run.trials_of(version)[-config.eval.episodes :] for version in (1, 0))
    ours, others = ([trial for trial in own if trial.has_outcome] for own in latest)
    verdict = against_base(ours, others, config.train.reward == "success", "after fine-tuning")
    is_worse = verdict and verdict["verdict"] == "worse"
    registry.promote(0 if is_worse else 1, "finetune", verdict["text"] if verdict else "")
    return {"earlier": earlier, "fine_tuned": new, "verdict": verdict, **registry.slots()}
