"""The default algorithm, with a learned classifier as its only reward."""

import tempfile
from pathlib import Path

from benchmarks.harness.experiment import Figures
from benchmarks.paper.trial import HELPED, Run, trained
from smoothrl.config.settings import read_arguments
from smoothrl.launch.resolve import resolve
from smoothrl.rewards import evaluation
from smoothrl.storage.run_folder import RunFolder

_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_QUESTIONS = {
    "pen-cap": ("Is the blue pen inside the orange cap?", 40),  # and of how many episodes
    "box-open": ("Has the knife reached the far end of the box?", 20),
}
_BY_THE_SIMULATOR = ("reward_model.path=null", "environment.kwargs.render_mode=null")


def classifier(seed: int, task: str, is_whole: bool) -> Figures:
    """`is_whole` adds a run without verdicts, and a test of the vision-language model."""
    settings = (
        f"environment.name={task}",
        "environment.kwargs.render_mode=rgb_array",
        "train.algorithm=residual",
    )
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "classifier.safetensors")
        figures = {"cross_validated": _fit(seed, settings, file)}
        judged = (*settings, f"reward_model.path={file}")
        with trained(seed, *judged, "reward_model.verdicts=30") as run:
            figures["classifier"] = run.summary["reward_model"]
            figures["final"] = run.measure(*_BY_THE_SIMULATOR)
            if not is_whole:
                return figures
            figures["base"] = run.measure(*_BY_THE_SIMULATOR, version="base")
            figures["vlm"] = _ask_vlm(task, run)
        with trained(seed, *judged, "reward_model.verdicts=0") as run:
            return figures | {"unasked": run.measure(*_BY_THE_SIMULATOR)}


def _fit(seed: int, settings: tuple[str, ...], file: Path) -> Figures:
    """On recordings of other seeds. The operator helps in half of them."""
    recorded = (*settings, "train.warmup_episodes=100", "train.episodes=0")
    with (
        trained(seed + 1000, *recorded) as alone,
        trained(seed + 2000, *recorded, *HELPED) as helped,
    ):
        sources = [RunFolder(alone.folder), RunFolder(helped.folder)]
        return evaluation.train_classifier(sources, file, [], "facebook/dinov2-small", 112)


def _ask_vlm(task: str, run: Run) -> Figures:
    question, episodes = _QUESTIONS[task]
    settings = [
        f"environment.name={task}",
        f"reward_model.path={_VLM}",
        f"reward_model.question={question}",
    ]
    config = resolve([read_arguments(settings)])
    folder = RunFolder(run.folder)
    return evaluation.measure(folder, config.reward_model, config.environment.prompt, episodes)
