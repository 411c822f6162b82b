"""Each function is one experiment on one seed, and returns its raw figures."""

import tempfile
from pathlib import Path

from plan import LATENCIES_MS, METAWORLD, RACE_LENGTH, RACE_WARMUP
from trial import Figures, trained

from smoothrl.config.settings import read_arguments, read_file
from smoothrl.launch.resolve import resolve
from smoothrl.rewards import evaluation
from smoothrl.storage.run_folder import RunFolder

VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTIONS = {
    "pen-cap": ("Is the blue pen inside the orange cap?", 40),  # and of how many episodes
    "box-open": ("Has the knife reached the far end of the box?", 20),
}

_EXAMPLES = Path(__file__).parents[2] / "examples"
_HELPED = ("intervention.source=scripted", "intervention.mode=residual")
_EXPERTS = {"pen-cap": "model.kwargs.adaptation=1", "box-open": "model.kwargs.lean=0"}


def unaided(seed: int, task: str) -> Figures:
    with trained(seed, env=task) as run:
        figures = run.figures(with_base=True)
        if task in _EXPERTS:
            figures["expert"] = run.measure(_EXPERTS[task], version="base", episodes=50)
        return figures


def short(seed: int, task: str) -> Figures:
    with trained(seed, "train.warmup_episodes=20", "train.episodes=100", env=task) as run:
        return run.figures()


def race(seed: int, task: str, helper: str) -> Figures:
    """The first checkpoint at which the head, without help, reaches 90%."""
    helped = _HELPED * (helper == "operator")
    total, figures = 30 if helped else 80, {"episodes_to_90": None}
    lengths = (f"train.warmup_episodes={RACE_WARMUP}", f"train.episodes={total - RACE_WARMUP}")
    with trained(seed, *lengths, *helped, env=task) as run:
        for episodes in (*range(10, 40, 5), *range(40, 160, 10), *range(160, RACE_LENGTH + 1, 20)):
            if episodes > total:
                run.train_on((total := total + 50) - RACE_WARMUP)
            if run.reaches(0.9, episodes, seed):
                figures["episodes_to_90"] = episodes
                break
        summaries = RunFolder(run.folder).training.summaries()[:episodes]
        return figures | {
            "touched": sum(d.human_ticks for d in summaries) / sum(d.ticks for d in summaries)
        }


def metaworld(seed: int, task: str) -> Figures:
    folder = _EXAMPLES / "metaworld"
    below = read_file(folder / "config.yaml") | {"python_path": [str(folder)]}
    named = (f"{section}.kwargs.task={task}-v3" for section in ("environment", "model"))
    with trained(seed, *named, f"model.kwargs.error={METAWORLD[task]}", below=below) as run:
        expert = run.measure("model.kwargs.error=0", version="base")
        return run.figures(with_base=True) | {"expert": expert}


def late(seed: int) -> Figures:
    """One chunk in ten takes up to a whole budget longer than the budget."""
    spikes = "timing.latency_ms={mean: 0, spike_rate: 0.2, spike: 400}"  # half stay within 200 ms
    with trained(seed, spikes, env="throw") as run:
        return run.figures()


def latency(seed: int, latency_ms: int) -> Figures:
    """With a budget that fits. The head for 200 ms is also tried at every other latency."""
    budget = latency_ms * 30 // 1000
    timing = (f"timing.budget={budget}", f"timing.stride={max(budget, 6)}")
    with trained(seed, *timing, env="throw") as run:
        figures = run.figures(with_base=True)
        for other in LATENCIES_MS * (latency_ms == 200):
            is_on_time = other <= latency_ms  # an early chunk waits, so nothing changes
            figures[f"at_{other}"] = (
                figures["final"] if is_on_time else run.measure(f"timing.latency_ms={other}")
            )
        return figures


def classifier(seed: int, name: str, is_whole: bool) -> Figures:
    """Recordings of other seeds train the classifier, and then only it gives the reward."""
    task = (f"environment.name={name}", "environment.kwargs.render_mode=rgb_array")
    task += ("train.algorithm=residual",)
    recorded = (*task, "train.warmup_episodes=100", "train.episodes=0")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "classifier.safetensors")
        with (
            trained(seed + 1000, *recorded) as alone,
            trained(seed + 2000, *recorded, *_HELPED) as helped,
        ):
            sources = [RunFolder(source.folder) for source in (alone, helped)]
            fit = evaluation.train_classifier(sources, file, [], "facebook/dinov2-small", 112)
        judged = (*task, f"reward_model.path={file}")
        truth = ("reward_model.path=null", "environment.kwargs.render_mode=null")
        with trained(seed, *judged, "reward_model.verdicts=30") as run:
            figures = {
                "cross_validated": fit,
                "classifier": run.summary["reward_model"],
                "final": run.measure(*truth),
            }
            if not is_whole:
                return figures
            question, count = QUESTIONS[name]
            asked = [task[0], f"reward_model.path={VLM}", f"reward_model.question={question}"]
            config = resolve([read_arguments(asked)])
            figures["base"] = run.measure(*truth, version="base")
            figures["vlm"] = evaluation.measure(
                RunFolder(run.folder), config.reward_model, config.environment.prompt, count
            )
        with trained(seed, *judged) as run:
            return figures | {"unasked": run.measure(*truth)}
