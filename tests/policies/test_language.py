import threading
from types import SimpleNamespace

import numpy as np
import pytest

import smoothrl
from helpers import ROOT, wait_until
from smoothrl.config.schema import ModelConfig
from smoothrl.config.settings import merge, read_file
from smoothrl.core.errors import InputError
from smoothrl.policies.language.base import LanguageBase, named_in
from smoothrl.policies.query import Query
from web import completion, serving

SORTER = ROOT / "examples" / "sorter"


@pytest.fixture
def endpoint():
    """An OpenAI-compatible server, whose `answer` takes the request's content."""

    def reply(request):
        model.asked.append(content := request.body["messages"][0]["content"])
        return (500, {}) if (answer := model.answer(content)) is None else completion(answer)

    with serving(reply) as server:
        yield (model := SimpleNamespace(asked=[], url=f"{server.url}/v1"))


def base(endpoint, said=None, **kwargs):
    say = ([] if said is None else said).append
    return LanguageBase(ModelConfig(path=endpoint.url), say, name="m", **kwargs)


def sort(**sections):
    config = merge(read_file(SORTER / "config.yaml"), {"python_path": [str(SORTER)], **sections})
    return smoothrl.improve(config=config, out="run", progress=False)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Left.", 0),
        ("go **hard left**", 1),
        ("left or right", None),
        ("leftover", None),
        ("c++", 3),
    ],
)
def test_an_answer_names_one_choice_or_none(answer, expected):
    assert named_in(answer, ["left", "hard left", "right", "c++"]) == expected


def test_the_head_learns_when_to_follow_it(endpoint):
    """It never says clothing. Following it gets 6.7, the barcode 6.7, and both 8.3."""
    tools = ("hammer", "saw", "wrench", "pliers", "drill", "chisel", "shovel", "axe")
    endpoint.answer = lambda text: "A tool." if any(tool in text for tool in tools) else "Food"
    model = {"path": endpoint.url, "inference_backend": "auto", "kwargs": {"name": "m"}}
    summary = sort(model=model, train={"total_timesteps": 2000, "lr": 3e-3}, eval={"episodes": 40})
    assert summary["base"]["return"] < 7.3 < 7.8 < summary["final"]["return"]
    assert len(endpoint.asked) == 24  # each description once
    assert not any("barcode" in text for text in endpoint.asked)


def test_it_sees_pictures_and_a_failure_is_only_no_answer(endpoint):
    answers, said = iter(["open", None, None]), []
    endpoint.answer = lambda _: next(answers)
    model, picture = (
        base(endpoint, said, subgoals=["reach", "open"]),
        np.zeros((32, 32, 3), np.uint8),
    )
    features = [model.infer({"eye": picture + i, "prompt": "go"})["features"] for i in range(3)]
    assert np.array(features, int).tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    assert [part["type"] for part in endpoint.asked[0]] == ["image_url", "text"]
    assert len(said) == 1


def test_a_planner_never_holds_up_a_request_nor_plans_for_the_wrong_episode(endpoint):
    go = threading.Event()
    endpoint.answer = lambda text: "reach" if "0" in text or not go.wait(30) else "open"
    model, memory = base(endpoint, subgoals=["reach", "open"], refresh_sec=0), {}

    def plan(stage, first=False):
        return model.infer({"stage": stage}, Query({}, first=first, memory=memory))[
            "features"
        ].argmax()

    assert plan(0, first=True) == 2
    wait_until(lambda: plan(0) == 0)
    wait_until(lambda: plan(1) == 0 and len(endpoint.asked) == 2)
    assert [plan(1), plan(1), plan(1, first=True)] == [0, 0, 2]
    go.set()
    wait_until(lambda: plan(1) == 1)


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"actions": ["a", "A"]},
        {"actions": "ab"},
        {"actions": ["a", "b"], "subgoals": ["c", "d"]},
    ],
)
def test_unusable_choices_are_refused(endpoint, kwargs):
    with pytest.raises(InputError, match="different names"):
        base(endpoint, **kwargs)


def test_names_that_are_not_the_robots_actions_are_refused(endpoint):
    endpoint.answer = lambda _: "a"
    model = {"path": endpoint.url, "inference_backend": "auto"}
    with pytest.raises(InputError, match="names 2 actions"):
        sort(model={**model, "kwargs": {"name": "m", "actions": ["a", "b"]}})


@pytest.mark.large
def test_the_example_runs_on_a_real_model():
    summary = sort(eval={"episodes": 50})
    assert 5 < summary["base"]["return"] < summary["final"]["return"] - 1


@pytest.mark.large
def test_a_real_vision_language_model_chooses():
    config = ModelConfig(path="HuggingFaceTB/SmolVLM-256M-Instruct")
    model = LanguageBase(
        config, print, subgoals=["dark red", "dark blue"], question="What colour is this?"
    )
    pictures = [np.full((64, 64, 3), colour, np.uint8) for colour in ((150, 0, 0), (0, 0, 150))]
    assert [model.infer({"eye": picture})["features"].argmax() for picture in pictures] == [0, 1]
