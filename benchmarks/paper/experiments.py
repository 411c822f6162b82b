"""Each public function is one experiment, and returns its figures."""

import sys
from statistics import fmean

from benchmarks.common.processes import OPENPI, stock_openpi_server
from benchmarks.harness.environments import ROOT
from benchmarks.harness.experiment import SEEDS, Figures
from benchmarks.paper.plan import LATENCIES_MS, METAWORLD, RACE_LENGTH, RACE_WARMUP
from benchmarks.paper.trial import HELPED, trained
from smoothrl.config.settings import Settings, read_file
from smoothrl.storage.run_folder import RunFolder

_EXPERTS = {"pen-cap": "model.kwargs.adaptation=1", "box-open": "model.kwargs.lean=0"}
_CHECKPOINTS = (*range(10, 40, 5), *range(40, 160, 10), *range(160, RACE_LENGTH + 1, 20))
_RACE_GOAL = 0.9
_RACE_STEP = 50  # episodes, by which a run is lengthened when it has not reached the goal
_ONE_SAMPLE = ("model.samples=1", "model.first_samples=1")
_STOCK_SERVER = {
    "smoothed, samples averaged": (),
    "smoothed": _ONE_SAMPLE,
    "not smoothed": (*_ONE_SAMPLE, "model.seam_frames=0"),
}
_LEAST_OF_EXAMPLE = 0.8  # the mean success that examples/metaworld must reach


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
    total = 30 if helper == "operator" else 80
    settings = [f"train.warmup_episodes={RACE_WARMUP}", f"train.episodes={total - RACE_WARMUP}"]
    if helper == "operator":
        settings += HELPED
    reached = None
    with trained(seed, *settings, env=task) as run:
        for episodes in _CHECKPOINTS:
            if episodes > total:
                total += _RACE_STEP
                run.train_on(total - RACE_WARMUP)
            if run.reaches(_RACE_GOAL, episodes, seed):
                reached = episodes
                break
        summaries = RunFolder(run.folder).training.summaries()[:episodes]
    touched = sum(each.human_ticks for each in summaries) / sum(each.ticks for each in summaries)
    return {"episodes_to_90": reached, "touched": touched}


def metaworld(seed: int, task: str) -> Figures:
    settings = (
        f"environment.kwargs.task={task}-v3",
        f"model.kwargs.task={task}-v3",
        f"model.kwargs.error={METAWORLD[task]}",
    )
    with trained(seed, *settings, below=_example("metaworld")) as run:
        expert = run.measure("model.kwargs.error=0", version="base")
        return run.figures(with_base=True) | {"expert": expert}


def metaworld_example() -> Figures:
    """The example as it stands, with the default algorithm. `make test-metaworld` runs this."""
    finals = []
    for seed in SEEDS:
        with trained(seed, "train.algorithm=residual", below=_example("metaworld")) as run:
            finals.append(run.measure()["success"])
    if fmean(finals) < _LEAST_OF_EXAMPLE:
        sys.exit(f"the mean of {finals} is under {_LEAST_OF_EXAMPLE}")
    return {"finals": finals}


def reach(algorithm: str) -> Figures:
    """A steady error, and few episodes."""
    settings = (f"train.algorithm={algorithm}", "train.warmup_episodes=12", "train.episodes=36")
    runs = []
    for seed in SEEDS:
        with trained(seed, *settings, below=_example("reach")) as run:
            runs.append(run.figures(with_base=True))
    finals = [run["final"]["success"] for run in runs]
    base = fmean(run["base"]["success"] for run in runs)
    return {"base": base, "lowest": min(finals), "highest": max(finals)}


def stock_server() -> Figures:
    """The throw against examples/openpi's stand-in, with and without smoothing and averaging."""
    rows = []
    for chunks, settings in _STOCK_SERVER.items():
        runs = [_against_stock_server(seed, settings) for seed in SEEDS]
        finals = [run["final"]["success"] for run in runs]
        row = {
            "chunks": chunks,
            "base": fmean(run["base"]["success"] for run in runs),
            "final": fmean(finals),
            "finals": finals,
            "base_jerk": fmean(run["base"]["rms_jerk"] for run in runs),
            "final_jerk": fmean(run["final"]["rms_jerk"] for run in runs),
        }
        rows.append(row)
    return {"rows": rows}


def _against_stock_server(seed: int, settings: tuple[str, ...]) -> Figures:
    below = read_file(OPENPI / "config.yaml")
    with (
        stock_openpi_server(seed) as url,
        trained(seed, f"model.path={url}", *settings, below=below) as run,
    ):
        return run.figures(with_base=True)


def _example(name: str) -> Settings:
    folder = ROOT / "examples" / name
    return read_file(folder / "config.yaml") | {"python_path": [str(folder)]}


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
        if latency_ms != 200:
            return figures
        for other in LATENCIES_MS:
            if other <= latency_ms:  # an early chunk waits, so nothing changes
                figures[f"at_{other}"] = figures["final"]
            else:
                figures[f"at_{other}"] = run.measure(f"timing.latency_ms={other}")
        return figures
