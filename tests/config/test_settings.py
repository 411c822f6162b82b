import re
import runpy
from pathlib import Path

import pytest

from helpers import ROOT
from smoothrl.config.schema import Config, LatencyConfig, TaskConfig
from smoothrl.config.settings import _fields, read_arguments, read_file, section_of
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve

TEXT = "# 90° turn\nenvironment:\n  name: throw\ntrain:\n  lr: 1e-4  # slow\n  episodes: 1e2\n"


def load(content, *arguments):
    path = Path("config.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve([read_file(path), read_arguments(arguments)])


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \t\n"),
        TEXT.replace("\n  ", "\n\t"),
        f"---\n{TEXT}eval:\n",
        TEXT.replace(": ", ":\xa0").replace("\n  ", "\n\xa0\xa0"),
        *(TEXT.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
    ],
)
def test_a_config_loads_however_the_editor_saved_it(content):
    train = load(content).train
    assert (train.lr, train.episodes) == (1e-4, 100)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + "  epsiodes: 3\n", "unknown key train.epsiodes; did you mean train.episodes?"),
        (TEXT + "  budget: 3\n", "did you mean timing.budget?"),
        (TEXT + "train.seed: 3\n", "write 'seed:' indented under its section"),
        (TEXT + "  lr: 1\n", 'line 7: found duplicate key "lr"'),
        (TEXT + "train:\n  seed: 1\n", 'duplicate key "train"'),
        (TEXT + "\tseed: 1\n", "line 7: a tab"),
        (TEXT + "timing: 5\n", "timing must be a section"),
        (TEXT.replace("throw", "thröw").encode("cp1252"), "environment.name is not valid UTF-8"),
        ("", "must hold sections"),
        ("train: {seed: 1}", "environment.name is missing"),
        ("environment: {name: Pendulum-v1}", "model.path is missing"),
        ("environment: {name: 'a:b'}\nmodel: {path: 'a:c'}", "environment.sim must be stated"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("#" * 70_000, "larger than a config may be"),
        ("a: " + "[" * 5000, "16 levels"),
        ("a: &a [*a]", "16 levels"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            "20000 values",
        ),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_bad_file_gets_one_line_that_names_the_cause(content, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load(content)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.lr=-1", "train.lr must be greater than 0, not -1"),
        ("train.lr=.nan", "train.lr must be"),
        ("train.lr=0,001", 'train.lr must be a valid number, not "0,001"'),
        ("train.episodes=true", "train.episodes must be a number"),
        ("train.episodes=2.5", "train.episodes must be a valid integer"),
        ("train.residual_bound=[0.1,-1]", "train.residual_bound must be greater"),
        ("train.residual_bound=0", "above 0 in at least one"),
        ("train.device=gpu", "train.device must be cpu, cuda or cuda:N"),
        ("timing.clock=real", "timing.clock must be 'virtual' or 'wall'"),
        ("timing.stride=3", "timing.stride (3) must be at least timing.budget (6)"),
        ("model.candidates=65", "model.candidates must be less than or equal to 64, not 65"),
        ("timing.latency_ms=-5", "timing.latency_ms must be greater"),
        ("timing.latency_ms.low=5", "{low: L, high: H}"),
        ("timing.latency_ms.men=5", "did you mean timing.latency_ms.mean"),
        ("train.seed=1 train.seed=2", "train.seed is given twice"),
        ("train.seed", "not KEY=VALUE"),
        ("environment.sim=false", "must state safety.low, safety.high, safety.max_step"),
        ("environment.sim=false timing.clock=virtual", "needs timing.clock: wall"),
    ],
)
def test_a_bad_value_is_named(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(TEXT, *arguments.split())


def test_arguments_win_over_the_file_and_the_file_over_the_task():
    config = load(
        TEXT + "timing: {budget: 4, latency_ms: {mean: 9, std: 1}}",
        *("train.lr=0.01", "timing.latency_ms.low=1", "timing.latency_ms.high=2"),
    )
    assert (config.train.lr, config.timing.frames.stride) == (0.01, 4)
    assert config.timing.latency_ms == LatencyConfig(low=1, high=2)
    assert config.train.residual_bound[-1] == 0


def test_hardware_defaults_to_the_wall_clock_and_fewer_trials():
    config = load(TEXT + "safety: {low: -1, high: 1, max_step: 0.1}", "environment.sim=false")
    assert (config.timing.clock, config.eval.episodes) == ("wall", 20)


def keys(section, prefix=""):
    for name in _fields(section):
        inner = section_of(section, name)
        if inner and inner not in (LatencyConfig, TaskConfig):
            yield from keys(inner, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_manual_lists_exactly_the_keys_that_exist():
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z_.]+)` \|", page, re.MULTILINE)) == set(keys(Config))


def test_the_manuals_tables_are_the_schemas():
    reference = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    page = reference["PAGE"].read_text(encoding="utf-8")
    assert reference["render"](page) == page, "run make docs"
