"""The commands. Each imports what it needs as it runs, so that --help answers at once."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import smoothrl
from smoothrl.cli import control, emergency, offline, output, releases, reward, viewing
from smoothrl.cli.init import init
from smoothrl.cli.options import (
    Accept,
    Folder,
    Json,
    Overrides,
    Ray,
    argument,
    flag,
    option,
    with_ray_address,
)
from smoothrl.cli.serve import serve
from smoothrl.cli.sweep import sweep
from smoothrl.config.tasks import TASKS
from smoothrl.core import interrupts
from smoothrl.core.errors import InputError, SmoothRLError, describe
from smoothrl.core.redaction import redact
from smoothrl.core.text import hide_failed_finalisers

if TYPE_CHECKING:
    from smoothrl.workflows.options import RunOptions


app = typer.Typer(
    help="Improve a frozen, slow robot policy online, while the robot keeps moving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Out = Annotated[Path | None, option("DIR", "A new run folder. Default: one under runs/.")]
AutoResume = Annotated[
    bool, flag("--auto-resume", "Start the run in --out, or continue it if it is there already.")
]
Version = Annotated[str | None, option("N|base", "The head version. Default: the current one.")]
Seed = Annotated[int | None, option("N", "Picks the start states. Default: train.seed.")]
ConfigFile = Annotated[Path | None, option("FILE", "The YAML config.")]
Url = Annotated[str | None, option("URL", "An inference server, in place of model.path.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"smoothrl {smoothrl.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    task: Annotated[str, typer.Argument(help=f"One of: {', '.join(TASKS)}.")] = "throw",
    overrides: Overrides = None,
    out: Out = None,
    auto_resume: AutoResume = False,
    inference_url: Url = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Train on a built-in task."""
    if "=" in task:  # the task was left out, so this is the first setting
        overrides = [task, *(overrides or [])]
        task = "throw"
    if task not in TASKS:
        raise InputError(f"there is no built-in task '{task}'; choose from {', '.join(TASKS)}")
    options = _options(None, overrides, inference_url)
    layers = [{"environment": {"name": task}}, *options.overrides]
    _train(replace(options, overrides=layers, ray=ray), out, None, auto_resume, as_json)


app.command()(init)


@app.command()
def train(
    overrides: Overrides = None,
    config: ConfigFile = None,
    out: Out = None,
    resume: Annotated[
        Path | None, option("DIR", "Continue the run in this folder, or from a checkpoint of it.")
    ] = None,
    auto_resume: AutoResume = False,
    inference_url: Url = None,
    ray: Ray = None,
    accept_changes: Accept = False,
    as_json: Json = False,
) -> None:
    """Train on your own robot and policy."""
    if not (config or resume or overrides):
        raise InputError("train needs --config FILE, or --resume DIR")
    options = _options(config, overrides, inference_url, accept_changes)
    _train(replace(options, ray=ray), out, resume, auto_resume, as_json)


@app.command("eval")
def evaluate(
    folder: Folder,
    overrides: Overrides = None,
    version: Version = None,
    episodes: Annotated[int | None, option("N", "Default: eval.episodes.")] = None,
    seed: Seed = None,
    inference_url: Url = None,
    accept_changes: Accept = False,
    as_json: Json = False,
) -> None:
    """Measure a trained policy, or its base, on start states that training never saw."""
    from smoothrl.workflows import trials

    options = _options(None, overrides, inference_url, accept_changes)
    _run_trials(lambda: trials.evaluate(options, folder, version, episodes, seed), as_json)


@app.command()
def compare(
    folder: Folder,
    overrides: Overrides = None,
    pairs: Annotated[int | None, option("N", "The most to add. Default: eval.episodes.")] = None,
    inference_url: Url = None,
    accept_changes: Accept = False,
    as_json: Json = False,
) -> None:
    """Add blind pairs of trials of the current head and the base, until the answer is clear."""
    from smoothrl.workflows import compare

    with output.reserved_stdout(as_json):
        options = _options(None, overrides, inference_url, accept_changes)
        result = compare.compare(options, folder, pairs)
    output.print_verdict(result, as_json)


@app.command()
def run(
    folder: Annotated[str | None, argument("[DIR]", "The folder of a training run.")] = None,
    overrides: Overrides = None,
    config: Annotated[
        Path | None, option("FILE", "Without DIR, this config's base runs alone.")
    ] = None,
    shadow: Annotated[
        bool, flag("--shadow", "Send nothing, and record what would have been sent.")
    ] = False,
    version: Annotated[
        str | None, option("N|base", "Default: the deployed one, or in shadow the current.")
    ] = None,
    episodes: Annotated[int | None, option("N", "Default: until Ctrl-C.")] = None,
    seed: Seed = None,
    inference_url: Url = None,
    accept_changes: Accept = False,
    as_json: Json = False,
) -> None:
    """Deploy a trained policy on the wall clock, without learning."""
    from smoothrl.workflows import trials

    if folder and "=" in folder and not os.path.exists(folder):
        overrides = [folder, *(overrides or [])]
        folder = None
    if not (folder or config or overrides):
        raise InputError("run needs the folder of a training run, or --config FILE")
    options = _options(config, overrides, inference_url, accept_changes)
    path = Path(folder) if folder else None
    _run_trials(lambda: trials.deploy(options, path, version, episodes, seed, shadow), as_json)


@app.command()
def check(
    overrides: Overrides = None,
    config: ConfigFile = None,
    inference_url: Url = None,
    test_alert: Annotated[
        bool, flag("--test-alert", "Send one alert to monitors.webhook.")
    ] = False,
    accept_changes: Accept = False,
    as_json: Json = False,
) -> None:
    """Say whether training can go ahead and how long it will take. Nothing moves."""
    from smoothrl.records.check_report import first_problem

    if not (config or overrides):
        raise InputError("check needs --config FILE")
    with output.reserved_stdout(as_json):
        report = _options(config, overrides, inference_url, accept_changes).check(test_alert)
    output.print_check(report, as_json)
    if problem := first_problem(report):
        raise InputError(problem)


@app.command()
def agent(
    learner: Annotated[str, option("URL", "Its control port: ws://HOST:PORT.")],
    overrides: Overrides = None,
    config: ConfigFile = None,
    head: Annotated[
        Path | None, option("DIR", "An exported head, to work with until the learner is there.")
    ] = None,
    name: Annotated[str | None, option("NAME", "Default: this machine's.", "--name")] = None,
    spool: Annotated[Path, option("DIR", "Where episodes wait, and heads are kept.")] = Path(
        "runs/agents"
    ),
    inference_url: Url = None,
    accept_changes: Accept = False,
    as_json: Json = False,
) -> None:
    """Run a robot for a learner on another machine, until that run ends."""
    from smoothrl.workflows import agent

    if not (config or overrides or head):
        raise InputError("agent needs --config FILE, or --head DIR")
    with output.reserved_stdout(as_json):
        options = _options(config, overrides, inference_url, accept_changes)
        result = agent.agent(options, learner, name, spool, head)
    output.print_agent(result, as_json)


app.add_typer(offline.app)
app.command()(serve)
app.command()(sweep)
app.add_typer(control.app)
app.add_typer(releases.app)
app.add_typer(viewing.app)
app.add_typer(reward.app, name="reward")


def _options(
    file: Path | None,
    overrides: list[str] | None,
    url: str | None,
    accept: bool = False,
) -> "RunOptions":
    from smoothrl.config.settings import read_arguments
    from smoothrl.workflows.options import RunOptions

    if url is not None and "://" not in url:
        raise InputError(f"--inference-url must be an address, such as ws://{url or 'HOST:PORT'}")
    layers = [read_arguments(overrides or [])]
    if url:
        layers.append({"model": {"path": url, "inference_backend": "auto"}})
    return RunOptions(file, layers, accepts_changes=accept)


def _train(
    options: "RunOptions", out: Path | None, resume: Path | None, auto_resume: bool, as_json: bool
) -> None:
    from smoothrl.workflows.train import train_run

    with output.reserved_stdout(as_json):
        folder, summary = train_run(options, out, resume, auto_resume=auto_resume)
    output.print_run(summary, folder.path, as_json)


def _run_trials(trials: Callable[[], dict[str, Any]], as_json: bool) -> None:
    from smoothrl.workflows.trials import Interrupted

    try:
        with output.reserved_stdout(as_json):
            result = trials()
    except Interrupted as interruption:
        output.print_trials(interruption.result, as_json)
        raise
    output.print_trials(result, as_json)


def main(arguments: list[str] | None = None) -> None:
    hide_failed_finalisers()
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        interrupts.on_sigterm()
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # nohup's choice stands
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if arguments is None:
        arguments = sys.argv[1:]
    try:
        if not emergency.stop_if_asked(arguments):
            app(with_ray_address(arguments), prog_name="smoothrl")
    except Exception as error:
        if os.environ.get("SMOOTHRL_TRACEBACK"):
            print(redact(traceback.format_exc()), end="", file=sys.stderr)
        if not isinstance(error, SmoothRLError):
            error = SmoothRLError(f"{describe(error)}; SMOOTHRL_TRACEBACK=1 shows the traceback")
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
