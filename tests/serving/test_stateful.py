"""A base that keeps state answers one robot, and never from another's history."""

import pytest

import smoothrl
from fakes import Labeller
from helpers import fake_settings
from servers import Server
from smoothrl.core.errors import InputError
from smoothrl.serving.service import Service
from smoothrl.transport.endpoint import Endpoint
from smoothrl.workflows.serving import serve

BASE = "fakes:Recalling"


@pytest.mark.parametrize(
    "sections", [{"environment": {"num_envs": 2}}, {"async_": {"rollout_workers": 2}}]
)
def test_a_run_of_several_robots_refuses_it(sections):
    config = fake_settings(model={"path": BASE}, **sections)
    with pytest.raises(InputError, match=r"2 robots would share.*keeps_state: false"):
        smoothrl.improve(config=config, progress=False)


def test_a_base_that_says_it_keeps_none_is_shared():
    base = Labeller()
    base.reset = lambda: None
    base.metadata["keeps_state"] = False
    config = fake_settings(environment={"num_envs": 2}, eval={"episodes": 0})
    assert smoothrl.improve(None, base, config, progress=False)["status"] == "done"


def test_a_server_refuses_the_rest_of_an_episode_that_another_robot_broke_into():
    with Server(BASE) as server:

        def ask(robot, reset=False):
            status, answer = server.http("/infer", {"obs": [0, 0], "robot": robot, "reset": reset})
            return answer["action"][0] if status == 200 else (status, answer["error"])

        assert [ask("a", reset=True), ask("a"), ask("b", reset=True)] == [1, 2, 1]
        status, error = ask("a")
        assert status == 409 and "keeps_state: false" in error
        assert [ask("b"), ask("a", reset=True), ask("a")] == [2, 1, 2]


def test_a_server_does_not_split_its_history_among_workers():
    endpoint = Endpoint("127.0.0.1", 0, None, None, False)
    with pytest.raises(InputError, match=r"keeps state.*--workers"):
        serve(BASE, [], endpoint, Service(1, 1, 1), workers=2)
