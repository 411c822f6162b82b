"""`smoothrl relearn`: a new run folder from the recordings of others, with no robot."""

import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from smoothrl import demos
from smoothrl.algorithms.table import find_algorithm, unread_keys
from smoothrl.config import settings
from smoothrl.config.schema import Config
from smoothrl.config.schema.learning import batch_factor
from smoothrl.config.settings import Settings
from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional, search_first
from smoothrl.core.protocols import Message
from smoothrl.core.text import warn
from smoothrl.launch.base_settings import hold_to_settings
from smoothrl.launch.objects import make_inference
from smoothrl.launch.resolve import resolve
from smoothrl.launch.roles import make_scorer
from smoothrl.monitoring.analysis.summary import summarise_run
from smoothrl.monitoring.loggers.learning_log import LearningLog
from smoothrl.monitoring.progress import Countdown
from smoothrl.monitoring.report.report import render_report
from smoothrl.records import events
from smoothrl.records.spec import HeadSpec
from smoothrl.run.job import Job, Training
from smoothrl.storage.files import write_bytes, write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import RUN_SUMMARY
from smoothrl.storage.warm_start import inherit
from smoothrl.workflows.options import RunOptions
from smoothrl.workflows.recorded import config_for, recorded_runs, spec_of

_LEAST_EPISODES = 4  # so that the warm-up, which is a quarter of them, has one
_UPDATES = 160  # after each episode: more than in a run, since no robot waits for them


def relearn(options: RunOptions, folders: Sequence[Path], out: Path) -> tuple[RunFolder, Message]:
    optional("torch", "relearning", "torch")
    sources = recorded_runs(folders, options.accepts_changes)
    config = _config(options, sources)
    spec = _spec(config, sources[0])
    demos.check_files(config.train.demos)
    existed = out.exists()
    with RunFolder.create(out, config) as run:
        try:
            with run.lock():
                write_bytes(run.relearning_file, b"")  # a kill leaves the folder behind
                run.take_views(sources[0])
                summary = _learn(options.job(Training, config, run), spec, options.progress)
                run.relearning_file.unlink()
                return run, summary
        except BaseException:
            shutil.rmtree(out)  # its episodes are only copies
            if existed:
                out.mkdir()
            raise


def _config(options: RunOptions, sources: list[RunFolder]) -> Config:
    config = config_for(sources, options, ("environment.name", "model.path"))
    recorded = resolve([sources[0].read_settings()], runs=False)
    search_first(config.python_path)  # again, since resolving puts its own first
    for text in hold_to_settings(recorded.model, config.model, options.accepts_changes):
        warn(text)
    name = config.train.algorithm
    if find_algorithm(name).is_on_policy:
        raise InputError(f"{name} learns only from its own recent versions, so it cannot relearn")
    count = sum(summary.is_trial for run in sources for summary in run.training.summaries())
    if count < _LEAST_EPISODES:
        raise InputError(f"there are {count} episodes; record at least {_LEAST_EPISODES}")
    own = {
        "start_from": [str(run.path.resolve()) for run in sources],
        "warmup_episodes": min(config.train.warmup_episodes, count // 4),
        "init_from": None,
        "renormalise": False,
    }
    return config.model_copy(update={"train": config.train.model_copy(update=own)})


def _spec(config: Config, source: RunFolder) -> HeadSpec:
    """What the robot would have reported under these settings."""
    stored = spec_of(source, config)
    train = config.train
    algorithm = find_algorithm(train.algorithm)
    if algorithm.corrects != stored.corrects or (algorithm.is_discrete and not stored.choices):
        raise InputError(
            f"{train.algorithm} cannot learn from the actions that {stored.algorithm} recorded; "
            "leave train.algorithm out"
        )
    bound = train.stated_bound(len(stored.residual_bound)) if stored.corrects else None
    if stored.visual_size and not algorithm.sees:
        raise InputError(
            f"the head of {source.path} sees its cameras, and that of {train.algorithm} cannot; "
            "leave train.algorithm out"
        )
    return replace(
        stored,
        algorithm=train.algorithm,
        residual="ramp" if "train.residual" in unread_keys(algorithm) else train.residual,
        residual_bound=stored.residual_bound if bound is None else tuple(bound.tolist()),
        token_size=train.token_size if all(stored.embedding_shape) else 0,
    )


def _learn(job: Job, spec: HeadSpec, is_shown: bool) -> Message:
    from smoothrl.training.offline import OfflineTrainer

    config = job.config
    run = job.run
    started_at = time.monotonic()
    curves = LearningLog(run.metrics_file)
    learned = 0

    def emit(event: events.Event) -> None:
        nonlocal learned
        curves.log(event)
        if isinstance(event, events.Warning | events.Alert):
            warn(event.text)
        elif isinstance(event, events.Notice) and is_shown:
            print(event.text, file=sys.stderr)
        elif isinstance(event, events.LearnerUpdated) and event.learned > learned:
            learned = event.learned
            countdown.advance(learned)

    def open_base() -> Callable[[Message], Message]:
        return make_inference(config, job.base, emit).handle

    offline = _without_a_robot(config)
    scorer = make_scorer(replace(job, config=offline), emit) if job.is_scored else None
    run.write_spec(spec)
    any_head = find_algorithm(spec.algorithm).uses_demos
    inherit(run, config.train.start_from, spec, job.is_scored, any_head, emit)
    if scorer:
        emit(events.Notice(f"the reward model is scoring {len(run.training)} episodes"))
        scorer.catch_up([run.training])
    _check_reward(run, config, job.is_scored)
    countdown = Countdown("Episode", len(run.training), is_shown)
    held_out = OfflineTrainer(offline, run, emit, open_base=open_base).relearn()
    wall_sec = time.monotonic() - started_at
    summary = summarise_run(run, wall_sec, "relearned", None, config.train.warmup_episodes)
    summary |= {"diagnosis": None, "held_out": held_out}
    write_record(run.summary_file, RUN_SUMMARY, summary, indent=2)
    write_bytes(run.report_file, render_report(run, config, summary).encode())
    return {"format": RUN_SUMMARY.version, **summary}


def _without_a_robot(config: Config) -> Config:
    """Nothing waits for the updates, nobody gives verdicts, and no head has to be compared."""
    own: Settings = {"release": {"canary_share": 0.0}, "reward_model": {"verdicts": 0}}
    if config.train.updates_per_episode == "auto":
        count = _UPDATES // batch_factor(len(config.environment.tasks))
        own["train"] = {"updates_per_episode": count}
    return settings.validate(settings.merge(config.to_message(), own))


def _check_reward(run: RunFolder, config: Config, is_scored: bool) -> None:
    summaries = run.training.summaries()
    if is_scored:
        summaries = [run.training.as_scored(summary) or summary for summary in summaries]
        score = run.training.score(0)
        if score and all(summary.is_unscored for summary in summaries):
            raise InputError(f"the reward model scored no episode: {score.note}")
    if config.train.reward == "success" and not any(summary.success for summary in summaries):
        raise InputError(
            f"none of these {len(summaries)} episodes is a success, so there is nothing to learn; "
            "add a run that has some, or use train.reward=env"
        )
