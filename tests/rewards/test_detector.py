"""The success detector: what it learns from, when it asks, and a run in which it takes over."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from verdict_fakes import table

from camera_fakes import write_demos
from helpers import TESTS, cli, wait_until
from live import HARDWARE, Live
from smoothrl.config.schema import RewardModelConfig
from smoothrl.core.errors import InputError
from smoothrl.monitoring.analysis.detector import detector_figures
from smoothrl.monitoring.analysis.history import DAMAGED
from smoothrl.perception.reduced_pictures import reduced
from smoothrl.rewards.evaluation import _check_is_of_use
from smoothrl.robot.detector.appearance import SIZE, appearance_of
from smoothrl.robot.detector.detector import Detector
from smoothrl.robot.detector.model import Example, Model
from smoothrl.robot.detector.trust import question_for
from smoothrl.storage.run_folder import RunFolder

ROW = replace(DAMAGED, ending="terminated")


def look(is_in_bin, rng):
    return appearance_of([reduced(table(is_in_bin, rng), SIZE)], np.zeros(2, np.float32))


def rows(*kinds):
    """A capital is the operator's mark, a small letter the detector's verdict, and X a slip."""
    made = []
    for index, kind in enumerate("".join(kinds)):
        judge = {"is_marked": True} if kind.isupper() else {"is_detected": True}
        chance = 0.01 if kind in "Ff" else 0.99
        made.append(replace(ROW, index=index, success=kind in "Ss", detected=chance, **judge))
    return made


def test_it_tells_the_outcomes_apart_despite_a_wrong_mark_and_names_that():
    rng = np.random.default_rng(0)
    shown = [Example(look(True, rng), True) for _ in range(10)]
    marked = [Example(look(i % 3, rng), bool(i % 3) != (i == 7), i) for i in range(24)]
    model = Model(shown + marked)
    assert list(model.doubts) == [7]
    assert min(model.chance(look(True, rng)) for _ in range(20)) > 0.9
    assert max(model.chance(look(False, rng)) for _ in range(20)) < 0.1


def test_where_the_pictures_do_not_show_the_outcome_it_is_never_sure():
    rng = np.random.default_rng(0)
    model = Model([Example(look(True, rng), i % 4 > 0, i) for i in range(40)])
    assert all(0.03 < model.chance(look(True, rng)) < 0.97 for _ in range(50))


TRUSTED = "SSFSSSFSSSSS"


@pytest.mark.parametrize(
    ("record", "chance", "question"),
    [
        (TRUSTED, 0.99, None),
        (TRUSTED, 0.01, None),
        (TRUSTED[1:], 0.99, "learning"),
        ("S" * 40, 0.99, "learning"),
        (TRUSTED, 0.9, "unsure"),
        (TRUSTED + "ssssss", 0.99, None),
        (TRUSTED + "sssssss", 0.99, "spot check"),
        (TRUSTED + "fff", 0.01, "spot check"),
        (TRUSTED + "sX", 0.99, "spot check"),
        (TRUSTED + "sXS", 0.99, None),
        (TRUSTED + "sXSsX", 0.99, "learning"),
    ],
)
def test_it_acts_alone_only_while_it_is_sure_trusted_and_lately_checked(record, chance, question):
    assert question_for(chance, rows(record), 0) == question


def test_a_new_sitting_begins_with_a_spot_check():
    assert question_for(0.99, rows(TRUSTED), len(TRUSTED)) == "spot check"


def test_in_a_run_it_proposes_then_takes_over_is_overruled_and_leaves_trials_to_the_operator():
    episodes = 30
    stated = {
        "environment": {"name": "verdict_fakes:Binner", "kwargs": {"frames": 4}},
        "model": {"path": "verdict_fakes:Still", "encoder": "none"},
        "train": {"warmup_episodes": episodes - 1, "episodes": 1},
        "eval": {"episodes": 1},
    }
    proposals = []
    with Live(HARDWARE, stated) as live:
        training = live.run.training
        for index in range(episodes):
            live.wait_for("waiting")
            Path("miss").unlink(missing_ok=True)
            if index % 3 == 2:
                Path("miss").touch()
            live.run_episode()
            if len(training) == index:
                proposals.append(live.status()["proposal"])
                is_success = index % 3 != 2 and index != 4  # which is a slip
                live.post("/mark", {"verdict": "success" if is_success else "failure"})
                wait_until(lambda i=index: len(training) > i)

        status = live.wait_for("waiting")
        alone = [row for row in training.summaries() if row.is_detected]
        assert alone
        assert all(row.success == (row.index % 3 != 2) for row in alone)
        assert status["proposal"] is None
        assert status["detector"]["alone"] == len(alone) == episodes - len(proposals)
        assert status["detector"]["disagreements"] == [4]
        assert "learning" in {proposal["why"] for proposal in proposals if proposal}

        answer = live.post("/mark", {"verdict": "success", "episode": 4})
        assert answer["detector"]["disagreements"] == []
        overruled = {"verdict": "failure" if alone[0].success else "success"}
        live.post("/mark", overruled | {"episode": alone[0].index})
        assert training.read(alone[0].index).success != alone[0].success

        live.post("/ready")
        assert live.wait_for("judging")["proposal"] is None
        live.post("/stop")
        _, err = live.end()
    assert "smoothrl mark success run --episode 4" in err
    assert ", by the detector" in err
    assert json.loads(live.run.summary_file.read_text())["detector"]["alone"] == len(alone) - 1
    assert f"detector: it gave {len(alone) - 1} verdicts" in cli("status", "run").stdout


def test_demonstrations_let_it_propose_from_the_first_episode_but_not_through_a_dead_camera():
    run = RunFolder.open(TESTS / "samples" / "sees-3")
    episode = run.training.read(0, observations=False)
    training = RunFolder(Path()).training
    assert Detector(training, run.spec(), []).detect(episode) is None
    detector = Detector(training, run.spec(), [write_demos("demos", count=12)])
    assert detector.detect(episode).question == "learning"
    dark = {name: np.zeros_like(picture) for name, picture in episode.pictures.items()}
    assert detector.detect(replace(episode, pictures=dark)) is None


def test_its_stored_doubts_open():
    shutil.copy(TESTS / "samples" / "marks-1" / "detector.json", ".")
    assert detector_figures(RunFolder(Path()), rows("SXSs"))["disagreements"] == [1]


def test_a_classifier_asks_for_verdicts_unless_that_is_turned_off():
    assert RewardModelConfig(path="a.safetensors").most_verdicts == 30
    assert RewardModelConfig(path="a.safetensors", verdicts=0).most_verdicts == 0
    assert RewardModelConfig(path="a:b").most_verdicts == 0


def test_a_classifier_that_agrees_only_by_saying_the_commoner_outcome_is_refused():
    labels = np.arange(100) >= 10
    _check_is_of_use(np.arange(100) >= 8, labels)
    with pytest.raises(InputError, match="passed 10 of 10 failures"):
        _check_is_of_use(np.ones(100, bool), labels)
