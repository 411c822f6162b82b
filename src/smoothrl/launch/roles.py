"""Building the roles that need more than the robot's side has installed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.launch.objects import make_inference
from smoothrl.launch.simulated_eval import SimulatedEvaluation
from smoothrl.records import signals
from smoothrl.records.events import Emit
from smoothrl.run.job import Job, Training, Trials

if TYPE_CHECKING:
    from smoothrl.rewards.scorer import Scorer
    from smoothrl.training.trainer import Trainer


def make_trainer(job: Training, emit: Emit) -> "Trainer":
    try:
        from smoothrl.training.trainer import Trainer  # only this role may need torch
    except ModuleNotFoundError as error:
        raise InputError(f"training needs {error.name}: pip install {error.name}") from None
    config = job.config
    evaluate = SimulatedEvaluation(config, job.base).run if config.release.gate.episodes else None
    open_base = partial(make_inference, config, job.base, emit)
    checkpoint = Path(job.checkpoint) if job.checkpoint else None
    return Trainer(config, job.run, emit, evaluate, checkpoint, lambda: open_base().handle)


def answering(trainer: "Trainer") -> Callable[[Message], Message]:
    """The trainer, as the far end of a channel."""

    def answer(message: Message) -> Message:
        request = signals.unpack(message)
        assert isinstance(request, signals.LearnerRequest)
        return signals.pack(trainer.handle(request))

    return answer


def make_scorer(job: Job, emit: Emit) -> "Scorer":
    from smoothrl.rewards.scorer import Scorer

    config = job.config
    episodes = (config.train.warmup_episodes + config.train.episodes) if job.learns else 0
    scorer = Scorer(config.reward_model, config.environment.first_prompt, emit, episodes)
    if isinstance(job, Trials):
        scorer.recall(job.run.training)
    return scorer
