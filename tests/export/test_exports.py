import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from pyarrow import parquet

import smoothrl
from helpers import cli, fake_settings, files_in, start, wait_until
from live import Live
from network import Relay
from servers import Server
from smoothrl.core.errors import InputError
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows import exports

RUN = Path("run")
SEEING = {"environment": {"name": "fakes:Camera"}, "model": {"encoder": "none"}}


def improve(**sections):
    return smoothrl.improve(config=fake_settings(**sections), out=RUN, progress=False)


def replay(out, name=None, index=None, compare=False, camera=None):
    return exports.replay(RUN, name, index, compare, camera, 1.0, Path(out))


def test_an_exported_head_does_what_it_did_in_eval_run_and_serve():
    final = improve(monitors={"webhook": "http://127.0.0.1:9/secret"})["final"]
    exported = cli("export", "run", "--version", 2, "--out", "head", "--json")
    assert json.loads(exported.stdout)["bytes"] < 150_000
    shutil.rmtree(RUN)
    assert not any(b"secret" in data for data in files_in("head").values())
    quiet = {"control": {"port": 0}}
    assert smoothrl.evaluate("head", progress=False)["version"] == final["version"] == 2
    assert smoothrl.deploy("head", config=quiet, episodes=1, progress=False)["version"] == 2
    with Server(Path("head").resolve()) as server:
        assert server.http("/infer", {"obs": [0, 0]})[1]["version"] == 2
    with pytest.raises(InputError, match="only heads"):
        smoothrl.improve(resume="head")


def test_an_agent_works_with_an_exported_head_until_its_learner_is_there():
    with Live({"async": {"rollout_workers": 0}}) as live:
        config = {**json.loads(Path("config.yaml").read_text()), "async": {}}
        config["timing"]["clock"], config["train"]["episodes"] = "virtual", 2
        smoothrl.improve(config=config, out="earlier", progress=False)
        exports.head(Path("earlier"), None, Path("head"))
        (relay := Relay(int(live.url.rpartition(":")[2]))).cut()
        agent = start("agent", "--head", "head", "--learner", relay.url, "timing.clock=wall")
        try:
            wait_until(lambda: len(RunFolder(Path("head")).trials_of(2)) >= 2)
            relay.is_cut = False
            wait_until(lambda: len(live.run.training) >= 2)
        finally:
            agent.kill()
    assert {
        summary.ending for summary in RunFolder(Path("head")).all_recordings()[0].summaries()
    } == {"terminated"}


@pytest.mark.parametrize(("logging", "held"), [({"all_observations": False}, 56), ({}, 0)])
def test_a_dataset_has_every_frame_and_says_which_observations_are_held(logging, held):
    improve(**SEEING, logging=logging)
    result = exports.dataset(RUN, ["train"], False, Path("data"))
    assert (result["frames"], result["frames_with_held_observation"]) == (80, held)
    table = parquet.read_table("data/data/chunk-000/file-001.parquet").to_pydict()
    np.testing.assert_array_equal(
        table["action"], [f.executed for f in RunFolder(RUN).training.read(1).frames]
    )
    seen_at = np.array(table["observation.state"])[:, 1]
    assert (
        (seen_at + table["frames_since_observed"]).tolist()
        == table["frame_index"]
        == list(range(20))
    )
    assert table["index"][0] == 20
    with av.open("data/videos/observation.images.image/chunk-000/file-001.mp4") as video:
        film = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    recorded = RunFolder(RUN).training.read(1).decisions[0].observation["image"]
    assert len(film) == 20 and np.abs(film[0].astype(int) - recorded).mean() < 6
    stats = json.loads(Path("data/meta/stats.json").read_text())["observation.state"]
    assert stats["q50"][1] == np.median(np.array(table["observation.state"])[:, 1])
    episodes = parquet.read_table("data/meta/episodes/chunk-000/file-000.parquet").to_pylist()
    assert episodes[1]["stats/action/max"] == np.max(table["action"], axis=0).tolist()
    with pytest.raises(InputError, match="never overwritten"):
        exports.dataset(RUN, ["train"], False, Path("data"))
    with pytest.raises(InputError, match="no such episode"):
        exports.dataset(RUN, ["train"], True, Path("none"))
    assert sorted(path.name for path in Path().iterdir()) == ["data", "run"]


def test_a_film_shows_the_camera_as_a_gif_or_a_video():
    improve(**SEEING)
    assert replay("a.gif", compare=True) == {
        "file": "a.gif",
        "set": "final-v2",
        "episode": 0,
        "frames": 21,
    }
    with Image.open("a.gif") as film:
        orange = (np.abs(np.array(film.convert("RGB"), int) - (255, 100, 0)).max(axis=2) < 12).any(
            axis=0
        )
        assert film.n_frames == 21
        assert orange[:480].any() and orange[480:].any()
    replay("a.mp4", "train", 1)
    with av.open("a.mp4") as video:
        assert (len(list(video.decode(video=0))), video.streams.video[0].average_rate) == (21, 30)
    for arguments, text in (
        (("a.gif",), "never overwritten"),
        (("b.avi",), ".gif or .mp4"),
        (("b.gif", "nothing"), "it has base, final-v2, train"),
        (("b.gif", "train", 9), "0 to 3"),
        (("b.gif", "train", 0, True), "same start"),
        (("b.gif", None, None, False, "top"), "one of that episode's: image"),
    ):
        with pytest.raises(InputError, match=text):
            replay(*arguments)


def test_a_comparison_passes_over_a_damaged_episode():
    improve(**SEEING, eval={"episodes": 2})
    (RUN / "recordings/base/000000.mcap").write_bytes(b"")
    assert replay("a.gif", compare=True)["episode"] == 1
    with pytest.raises(InputError, match="two whole episodes"):
        replay("b.gif", index=0, compare=True)


def test_a_simulation_without_a_camera_is_rendered_from_the_recorded_commands(capsys):
    short = {"train": {"warmup_episodes": 1, "episodes": 0}, "eval": {"episodes": 0}}
    smoothrl.improve("throw", config=short, out=RUN, progress=False)
    capsys.readouterr()
    replay("a.gif")
    with Image.open("a.gif") as film:
        first = np.array(film.convert("RGB"))[30:290]
        film.seek(film.n_frames - 1)
        assert (np.array(film.convert("RGB"))[30:290] != first).any(axis=2).mean() > 0.002
    assert not capsys.readouterr().err
