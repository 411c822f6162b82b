"""A removed key is refused from a user, and dropped from what an earlier release stored."""

import shutil
from pathlib import Path

import pytest

import smoothrl
from helpers import REACH, TESTS, fake_settings
from smoothrl.config import removed
from smoothrl.config.settings import dumped, merge, read_arguments, read_file
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve
from smoothrl.storage.run_folder import RunFolder

HERE = {"python_path": [str(REACH.parent)]}


@pytest.mark.parametrize(
    ("argument", "key"),
    [
        ("train.sampling=recency", "train.sampling"),
        ("train.stages=[{after_episodes: 1, sampling: priority}]", "train.stages.sampling"),
        ("train.skip_outliers=true", "train.skip_outliers"),
        ("release.rule=gain", "release.rule"),
        ("release.gain=0.1", "release.gain"),
        ("release.blend=0.5", "release.blend"),
    ],
)
def test_an_argument_is_refused_with_its_upgrade_step(argument, key):
    with pytest.raises(InputError, match=rf"^{key} was removed, so delete it \([^;]+\)$"):
        resolve([fake_settings(), read_arguments([argument])])


def test_one_message_names_all_that_a_users_file_has():
    stated = merge(fake_settings(), {"release": {"rule": "updates", "blend": 0.5}})
    Path("config.yaml").write_text(dumped(stated))
    with pytest.raises(InputError, match=r"release\.rule was removed.*release\.blend was removed"):
        resolve([read_file(Path("config.yaml"))])


def test_a_stored_config_at_the_defaults_starts_a_run_without_a_word(capsys):
    stored = read_file(TESTS / "samples" / "format-2" / "config.yaml")
    assert resolve([stored, HERE]).train.algorithm == "residual"
    assert not capsys.readouterr().err


def test_a_stored_run_that_used_them_evaluates_and_resumes_and_says_so_once(capsys):
    run = RunFolder.open(shutil.copytree(TESTS / "samples" / "format-2", Path("run")))
    text = run.config_file.read_text()
    for old, new in {
        "rule: episodes": "rule: updates",
        "every: 1": "every: 500",
        "blend: 1.0": "blend: 0.5",
        "sampling: recency": "sampling: priority",
        "skip_outliers: false": "skip_outliers: true",
        "stages: []": "stages: [{after_episodes: 1, lr: 0.001, sampling: uniform}]",
    }.items():
        assert text.count(old) == 1
        text = text.replace(old, new)
    run.config_file.write_text(text)
    removed._warn_once.cache_clear()

    assert smoothrl.evaluate("run", config=HERE, progress=False)["version"] == 1
    longer = {**HERE, "train": {"episodes": 3}}
    assert smoothrl.improve(config=longer, resume="run", progress=False)["final"]["version"] == 3
    assert run.read_settings()["train"]["stages"][0]["lr"] == 0.001
    warnings = capsys.readouterr().err
    for key in removed.REMOVED.keys() - {"release.gain"}:
        assert warnings.count(f"sets {key},") == 1
