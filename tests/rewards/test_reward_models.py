import base64
import io
import json
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import smoothrl
from helpers import TESTS, cli, fake_settings, wait_until
from smoothrl.config.schema import RewardModelConfig
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring.analysis.summary import summarise_trials
from smoothrl.records.episode import Episode
from smoothrl.records.signals import StartLearning
from smoothrl.rewards.scorer import Scorer
from smoothrl.robot.preflight.reward_probe import probe_endpoint
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.trainer import Trainer
from web import completion, refusal, serving


def settings(path=None, mute=False, **sections):
    environment = {"name": "fakes:Lamp", "kwargs": {"mute": mute}}
    judge = {"path": path, "question": "Is <b>it</b> lit?", **sections.pop("reward_model", {})}
    return fake_settings(environment=environment, reward_model=judge, **sections)


def improve(out, *arguments, **sections):
    return smoothrl.improve(config=settings(*arguments, **sections), out=out, progress=False)


def replayed(folder):
    """For each episode in the replay of a learner that resumes: whether it paid, and is open."""
    run = RunFolder(Path(folder))
    trainer = Trainer(resolve([run.read_settings()]), run, lambda _: None)
    trainer.handle(StartLearning(run.spec()))
    episodes = trainer._learner.experience.replay._episodes
    return [(e["reward"].any(), e["is_open"][-1] > 0) for e in episodes]


@pytest.fixture
def endpoint():
    """An OpenAI-compatible server. Its `script` has answers that come before the true ones."""

    def reply(request):
        if request.method == "GET":
            return 200, {"data": [{"id": "seer"}]}
        *pictures, question = request.body["messages"][0]["content"]
        if len(pictures) > 1:
            return refusal(400, "At most 1 image(s) may be provided in one request.")
        if question["text"].startswith("Is there a picture?"):  # the robot's check at the start
            return completion("Yes.")
        picture = Image.open(io.BytesIO(base64.b64decode(pictures[0]["image_url"]["url"][23:])))
        truth = "**Yes**, it is" if np.array(picture).max() > 150 else "No."
        answer = server.script.pop(0) if server.script else truth
        if answer == "late":
            count, answer = len(server.requests), "yes"
            wait_until(lambda: len(server.requests) > count)
        return completion(answer) if isinstance(answer, str) else answer

    with serving(reply) as server:
        server.script, server.url = [], f"{server.url}/v1"
        yield server


def test_the_learner_goes_by_the_model_and_the_summary_by_the_truth(tmp_path):
    summary = improve(tmp_path, "fakes:sees_dark", eval={"episodes": 3})
    truth = [ended.success for ended in RunFolder(tmp_path).training.summaries()]
    assert [paid for paid, _ in replayed(tmp_path)] == [not success for success in truth]
    assert summary["base"]["success"] == pytest.approx(2 / 3)
    assert summary["reward_model"] == {
        "scored": 4,
        "unscored": 0,
        "compared": 4,
        "true_successes": 2,
        "agreement": 0,
        "false_successes": 2,
        "false_failures": 2,
    }


def test_an_endpoint_judges_a_robot_that_says_nothing(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("SMOOTHRL_API_KEY", "secret")
    summary = improve(tmp_path, endpoint.url, mute=True)
    assert [summary[name]["success"] for name in ("base", "final")] == [0.5, 0.5]
    assert [paid for paid, _ in replayed(tmp_path)] == [True, False, True, False]
    last = endpoint.requests[-1]
    path, key, request = last.path, last.headers["Authorization"], last.body
    assert (path, key, request["model"]) == ("/v1/chat/completions", "Bearer secret", "seer")
    assert request["messages"][0]["content"][1]["text"] == "Is <b>it</b> lit? Answer yes or no."
    assert "secret" not in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(
    "answer",
    [
        *("late", "No idea", "yes/no", "", "<think>Yes, or"),
        *((500, {}), (200, {"choices": []}), completion("No", "length")),
    ],
)
def test_no_answer_leaves_one_episode_unscored_and_not_failed(tmp_path, endpoint, answer):
    endpoint.script = ["yes", answer]  # the first is for the check at the start
    sections = {
        "eval": {"episodes": 0},
        "reward_model": {"timeout_sec": 1 if answer == "late" else 60},
    }
    summary = improve(tmp_path, endpoint.url, mute=True, **sections)
    assert [summary["reward_model"][key] for key in ("scored", "unscored")] == [3, 1]
    assert replayed(tmp_path) == [(False, True), (False, False), (True, False), (False, False)]


def test_the_question_follows_each_episodes_prompt(endpoint):
    def judge(prompts, **stated):
        scorer = Scorer(RewardModelConfig(path=endpoint.url, name="m", **stated), "push", print)
        pictures = {"top": np.zeros((8, 8, 3), np.uint8)}
        episodes = (Episode(0, 0, 0, 0, pictures=pictures, prompt=prompt) for prompt in prompts)
        return [scorer.ask(episode)[0].success for episode in episodes]

    endpoint.script = [completion(None), "<think>No.</think>Yes."]
    assert judge(["lift", ""]) == [True, False]
    judge(["lift"], question="Did it {prompt}?")
    asked = [request.body["messages"][0]["content"][1]["text"] for request in endpoint.requests]
    assert [text.removesuffix(" Answer yes or no.") for text in asked] == [
        *(f"A robot was told: {task}. Has it done that?" for task in ("push", "lift", "push")),
        *("Did it push?", "Did it lift?"),
    ]


def test_more_cameras_than_the_server_takes_are_refused(endpoint):
    pictures = dict.fromkeys(("top", "wrist"), np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(InputError, match=r"top, wrist: .*At most 1 image.*reward_model\.camera"):
        probe_endpoint(pictures, RewardModelConfig(path=endpoint.url), False)
    probe_endpoint(pictures, RewardModelConfig(path=endpoint.url, camera="top"), False)


def test_unscored_trials_count_neither_way(tmp_path, endpoint):
    endpoint.script = ["yes", "yes", "perhaps"]
    base = improve(tmp_path, endpoint.url, mute=True)["base"]
    assert (base["success"], base["trials"]) == (1, 1)


def test_the_robot_does_not_wait_for_a_score(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAVE", str(leave := tmp_path / "leave"))
    run, result = RunFolder(tmp_path / "run"), {}
    sections = {
        "timing": {"clock": "wall", "control_hz": 100},
        "reward_model": {"timeout_sec": 200},
    }
    thread = threading.Thread(
        target=lambda: result.update(improve(run.path, "fakes:waits_for_leave", True, **sections))
    )
    thread.start()
    try:
        wait_until(lambda: len(run.training) == 4)
        assert not list(run.path.glob("recordings/*/*.score"))
        assert not run.registry().latest
    finally:
        leave.touch()
        thread.join()
    assert result["final"]["version"] > 0
    assert (result["final"]["trials"], result["final"]["success"]) == (2, 0.5)
    assert result["reward_model"]["scored"] == 4


def test_the_operators_word_stands_and_a_lost_score_is_made_again(tmp_path):
    improve(tmp_path, "fakes:sees_light")
    run = RunFolder(tmp_path)
    marked = run.training.read(0)
    marked.success, marked.is_marked = False, True
    run.training.add(marked, run.training.summaries()[0])
    for index in (0, 2):
        (run.training.folder / f"{index:06d}.score").write_text("{")
    smoothrl.improve(resume=tmp_path, progress=False)
    assert [run.training.score(index).success for index in range(4)] == [False, False, True, False]


@pytest.mark.parametrize(
    ("script", "sections", "message"),
    [
        ([(401, {})], {}, "answered 401; set SMOOTHRL_API_KEY"),
        ([], {"reward_model": {"camera": "wrist"}}, "choose from render"),
        ([], {"reward_model": {"question": None}}, "must say what to ask"),
        ([], {"train": {"reward": "env"}}, "judges success"),
        ([], {"reward_model": {"path": "ws://127.0.0.1:1"}}, "must be an address"),
        ([], {"reward_model": {"path": "missing.safetensors"}}, "not a readable reward classifier"),
    ],
)
def test_a_model_that_cannot_work_is_refused_before_an_episode(
    tmp_path, endpoint, script, sections, message
):
    endpoint.script = script
    with pytest.raises(InputError, match=message):
        improve(tmp_path / "run", endpoint.url, **sections)
    assert not (tmp_path / "run").exists()


def test_a_missing_recording_does_not_hold_up_the_scores_after_it(tmp_path):
    improve(tmp_path, "fakes:sees_light", eval={"episodes": 0})
    for path in tmp_path.glob("recordings/train/000001.[ms]c*"):
        path.unlink()
    summary = smoothrl.improve(config={"train": {"episodes": 4}}, resume=tmp_path, progress=False)
    assert summary["reward_model"]["compared"] == 5


@pytest.mark.parametrize("model", [None, "fakes:sees_light"])
def test_an_earlier_runs_model_does_not_outvote_the_robot_or_a_new_model(tmp_path, model):
    improve(tmp_path / "old", "fakes:sees_dark")
    improve(tmp_path / "new", model, train={"start_from": str(tmp_path / "old")})
    assert [paid for paid, _ in replayed(tmp_path / "new")[:4]] == [True, False, True, False]


def test_a_trial_that_awaits_its_score_is_no_failure(tmp_path):
    improve(tmp_path, "fakes:sees_light", mute=True)
    (tmp_path / "recordings/base/000001.score").unlink()
    result = summarise_trials(RunFolder(tmp_path).evaluation(0).summaries(), 0)
    assert (result["success"], result["trials"]) == (1, 1)


def test_a_model_that_never_answers_halts_the_robot(tmp_path):
    with pytest.raises(SafetyStop, match="10 episodes in a row unscored"):
        improve(tmp_path, "builtins:str", train={"episodes": 50})


def test_a_gate_that_cannot_tell_success_is_refused(tmp_path):
    with pytest.raises(InputError, match="must report 'is_success'"):
        improve(tmp_path, "fakes:sees_light", mute=True, release={"gate": {"episodes": 2}})


def test_a_robot_without_a_picture_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs a picture"):
        smoothrl.improve(
            config=fake_settings(reward_model={"path": "fakes:sees_light"}), out=tmp_path
        )


def test_a_classifier_of_another_camera_is_refused_before_an_episode(tmp_path):
    judge = {"path": str(TESTS / "samples" / "reward-1" / "classifier.safetensors")}
    config = fake_settings(
        environment={"name": "fakes:Camera"}, model={"encoder": "none"}, reward_model=judge
    )
    with pytest.raises(InputError, match="looks through 'render', and would be shown image"):
        smoothrl.improve(config=config, out=tmp_path, progress=False)


def test_one_command_trains_a_classifier_that_then_judges_other_episodes(tmp_path):
    improve(tmp_path / "source", eval={"episodes": 5})
    file = tmp_path / "lamp.safetensors"
    trained = cli("reward", "train", tmp_path / "source", "--out", file, "--size", 28, "--json")
    assert trained.returncode == 0, trained.stderr
    assert [json.loads(trained.stdout)[key] for key in ("compared", "agreement")] == [14, 1]
    summary = improve(tmp_path / "run", str(file), eval={"episodes": 0}, train={"episodes": 18})
    assert [summary["reward_model"][key] for key in ("compared", "agreement")] == [20, 1]
    tested = cli("reward", "test", tmp_path / "run", "reward_model.path=fakes:sees_dark")
    assert "agrees with 0.0% of 20 known outcomes" in tested.stdout


@pytest.mark.large
def test_a_real_vision_language_model_answers():
    judge = {"path": "HuggingFaceTB/SmolVLM-256M-Instruct", "question": "Is this picture red?"}
    scorer = Scorer(resolve([fake_settings(reward_model=judge)]).reward_model, None, print)
    pictures = (np.full((64, 64, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
    scores = [scorer.ask(Episode(0, 0, 0, 0, pictures={"top": p}))[0] for p in pictures]
    assert [score.success for score in scores] == [True, False]
