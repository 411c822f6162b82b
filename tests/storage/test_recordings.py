import json
import threading
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader

import fakes
import smoothrl
from fakes import Counter
from helpers import Bench, Steady, fake_settings
from smoothrl.core.errors import InputError
from smoothrl.records.episode_summary import summarise_episode
from smoothrl.storage import mcap_episode, recorder
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.mcap_writer import write_episode
from smoothrl.storage.recordings import Recordings


def an_episode(budget=3):
    env = Counter(25, info=lambda frame, _: {"goal_offset": [frame / 7, 0, 1]})
    episode = Bench(env, head=Steady, timing={"budget": budget}).script_latencies([0, 18]).play()
    episode.decisions[0].observation["image"] = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    return episode


@pytest.mark.parametrize("budget", [0, 3])
def test_an_episode_comes_back_exactly(tmp_path, budget):
    episode = an_episode(budget)
    write_episode(tmp_path / "e.mcap", episode)
    back = read_episode(tmp_path / "e.mcap")
    np.testing.assert_equal(asdict(back), asdict(episode))
    assert back.frames[0].executed.dtype == np.float32


def test_mcaps_own_reader_finds_every_frame_and_its_schema(tmp_path):
    write_episode(tmp_path / "e.mcap", an_episode())
    with open(tmp_path / "e.mcap", "rb") as file:
        rows = list(make_reader(file, validate_crcs=True).iter_messages("/frame"))
    assert [json.loads(message.data)["seq"] for *_, message in rows] == list(range(25))
    schema, _, message = rows[0]
    assert set(json.loads(schema.data)["properties"]) >= set(json.loads(message.data))


def test_a_damaged_recording_opens_as_far_as_it_is_whole_and_says_so(tmp_path):
    episode, path = an_episode(), tmp_path / "e.mcap"
    write_episode(path, episode)
    whole = path.read_bytes()

    @settings(max_examples=300)
    @given(st.integers(0, len(whole) - 1), st.none() | st.integers(1, 255))
    def check(at, flip):
        rest = b"" if flip is None else bytes([whole[at] ^ flip]) + whole[at + 1 :]
        path.write_bytes(whole[:at] + rest)
        try:
            back = read_episode(path)
        except InputError as error:
            assert "e.mcap" in str(error)
            assert at < 3000  # only if not even its first chunk is there
            return
        if back.damage is None:
            np.testing.assert_equal(asdict(back), asdict(episode))
            return
        assert "e.mcap is torn" in back.damage
        assert back.ending == "cut_short" or len(back.frames) == 25
        for name in ("frames", "decisions"):
            found = asdict(back)[name]
            np.testing.assert_equal(found, asdict(episode)[name][: len(found)])
        lengths.add(len(back.frames))

    lengths = set()
    check()
    assert len(lengths) > 3


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(mcap_episode.EPISODE, "version", 4)
        write_episode(tmp_path / "e.mcap", an_episode())
    with pytest.raises(InputError, match="format version 4"):
        read_episode(tmp_path / "e.mcap")


@pytest.mark.parametrize("env", ["Counter", "Camera"])
def test_a_simulation_is_on_file_after_256_frames_and_with_a_camera_after_each_chunk(env):
    on_file = {}

    def look(frame, _):
        for path in Path("run").glob("recordings/base/*.open") if frame in (100, 300) else ():
            on_file[frame] = len(read_episode(path).frames)
        return {}

    robot = getattr(fakes, env)(frames=301, info=look)
    sections = {"model": {"encoder": "none"}, "train": {"warmup_episodes": 1, "episodes": 0}}
    config = fake_settings(**sections, eval={"episodes": 1})
    smoothrl.improve(robot, config=config, out="run", progress=False)
    assert on_file[300] > 300 - (256 if env == "Counter" else 5)
    assert env == "Counter" or on_file[100] > 95


def test_a_recorder_that_falls_behind_keeps_every_frame_and_only_some_pictures(monkeypatch):
    bench = Bench(Counter(25), head=Steady)
    played = bench.play()
    picture = np.zeros((100, 100, 3), np.uint8)
    monkeypatch.setattr(recorder, "_MOST_WAITING_BYTES", 10 * picture.nbytes)
    is_disk_back = threading.Event()
    write = recorder.Recorder._write
    monkeypatch.setattr(
        recorder.Recorder, "_write", lambda *given: is_disk_back.wait() and write(*given)
    )
    for frame in played.frames:
        frame.observation = {"top": picture}
    recordings = Recordings(Path("train"), lambda _: None)
    writing = recorder.Recorder(
        recordings, played, threaded=True, embeddings=False, lossless="nothing"
    )
    writing.sync()
    is_disk_back.set()
    space = bench.loop.safety_filter.space
    writing.close(summarise_episode(played, bench.config.timing, space, np.ones(3, bool)))
    writing.release()
    kept = [bool(frame.observation) for frame in recordings.read(0).frames]
    assert (len(kept), kept[0], kept[-1]) == (25, True, False)
    assert writing.frames_left_out == kept.count(False)
