"""Recordings in the hands of Foxglove's schemas and Rerun's loader, and what their images cost."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from io import BytesIO
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory as Protobuf
from mcap_ros2.decoder import DecoderFactory as Ros2
from PIL import Image

import smoothrl
from fakes import Counter, Labeller
from helpers import TESTS, Bench, fake_settings
from smoothrl.perception.encoded_images import ImageEncoder
from smoothrl.records import events
from smoothrl.storage.disk_budget import DiskBudget
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.mcap_writer import write_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows import exports
from smoothrl.workflows.options import RunOptions

RUN = RunFolder(Path("run"))
NAMES = ["shoulder", "élbow", "grip"]


def scene(frame, noise, size=(480, 640)):
    y, x = np.indices(size)
    squares = ((x + 3 * frame) // 40 + y // 40) % 2 * 150 + 50
    clean = np.stack([squares, x * 200 // size[1], y * 100 // size[0]], -1)
    grain = np.random.default_rng(frame).standard_normal(clean.shape, np.float32)
    return (clean + noise * grain).clip(0, 255).astype(np.uint8)


class Rig(Counter):
    """A colour camera that gives BGR, a depth camera and a point cloud."""

    metadata = {"action_names": NAMES, "state_names": ["episode", "frame"], "color_order": "bgr"}  # noqa: RUF012

    def observe(self):
        rng = np.random.default_rng(self.frame)
        return {
            "state": super().observe(),
            "images": {"top": scene(self.frame, 4, (120, 160))[..., ::-1]},
            "depth": rng.integers(5000, size=(30, 40), dtype=np.uint16),
            "points": rng.standard_normal((300, 3)),
        }


class Sampler(Labeller):
    def infer(self, obs):
        features = obs["images"]["top"][9, :4].ravel() / 255 if "images" in obs else [0]
        actions = super().infer(obs)["actions"] + np.random.normal(size=3)
        return {"actions": actions, "features": features}


def improve(env=Rig, out="run", **sections):
    config = fake_settings(**{"model": {"candidates": 3, "encoder": "none"}, **sections})
    return smoothrl.improve(env(), Sampler(), config=config, out=out, progress=False)


def messages(path):
    with open(path, "rb") as file:
        return list(make_reader(file, validate_crcs=True).iter_messages())


def test_every_message_is_valid_under_its_own_schema():
    late = {"timing": {"latency_ms": 260}, "model": {"candidates": 1, "encoder": "none"}}
    improve(logging={"all_observations": True}, **late)
    episode, found = RUN.training.read(3), {}
    assert any(value is None for value in vars(episode.frames[0]).values())
    for schema, channel, message in messages(RUN.training.file(3)):
        if channel.message_encoding == "json":
            item, stated = (
                json.loads(message.data, parse_constant=pytest.fail),
                json.loads(schema.data),
            )
            jsonschema.validate(item, stated)
            # Foxglove's parser takes one plain type for a field, and no array of arrays.
            types = {p.get("items", p)["type"] for p in stated["properties"].values()}
            assert types <= {"number", "string", "boolean"}
        elif schema:
            decoders = (
                d.decoder_for(channel.message_encoding, schema) for d in (Protobuf(), Ros2())
            )
            item = next(filter(None, decoders))(message.data)
        else:
            continue
        found.setdefault(channel.topic, []).append((schema.name, message, item))
    assert [item.position for *_, item in found["/action"]] == [
        frame.executed.tolist() for frame in episode.frames
    ]
    assert found["/base_action"][0][2].name == NAMES
    assert (found["/state"][7][2].name, found["/state"][7][2].position[1]) == (
        ["episode", "frame"],
        7,
    )
    assert found["/camera/depth"][0][2].encoding == "16UC1"
    assert len(found["/camera/images_top"]) == 21  # each frame once, and the end
    name, message, _ = found["/camera/images_top"][5]
    picture = CompressedImage.FromString(message.data)
    assert (name, picture.format) == ("foxglove.CompressedImage", "jpeg")
    assert picture.timestamp.ToNanoseconds() == message.log_time == found["/action"][5][1].log_time
    rgb = np.array(Image.open(BytesIO(picture.data)), int)
    assert np.abs(rgb - scene(5, 0, (120, 160))).mean() < 4


def test_reruns_loader_finds_pictures_and_named_plots(tmp_path):
    if not (rerun := Path(sys.executable).with_name("rerun")).exists():
        pytest.skip("rerun-sdk is not installed")
    improve()

    def run(*arguments):
        own = {**os.environ, "HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
        return subprocess.check_output([rerun, *arguments], text=True, env=own)

    run("analytics", "disable")
    run("mcap", "convert", RUN.training.file(3), "-o", "episode.rrd")
    chunks = run("rrd", "print", "episode.rrd").splitlines()
    for entity, column in (
        ("/camera/images_top", "EncodedImage:blob"),
        ("/camera/depth", "Image:buffer"),
        ("/action", "Scalars:scalars"),
        ("/action", "SeriesLines:names"),
        ("/state", "Scalars:scalars"),
    ):
        assert any(f"- {entity}" in line and column in line for line in chunks), (entity, column)


def test_depth_is_exact_and_learning_does_not_depend_on_the_compression():
    improve(out="exact", logging={"lossless_images": True})
    improve()
    exact, lossy = RunFolder(Path("exact")).training.read(3), RUN.training.read(3)
    (robot := Rig()).episode, robot.frame = 0, exact.decisions[2].frame
    given, (whole, seen) = robot.observe(), (e.decisions[2].observation for e in (exact, lossy))
    for key in ("depth", "points"):
        np.testing.assert_array_equal(seen[key], given[key], strict=True)
    np.testing.assert_equal(whole["images"], given["images"])
    assert 0 < np.abs(seen["images"]["top"].astype(int) - given["images"]["top"]).mean() < 6
    top = given["images"]["top"][9, :4, ::-1].ravel()
    np.testing.assert_allclose(lossy.decisions[2].features, top / 255, 1e-6)
    assert lossy.decisions[2].candidates.shape == (3, 6, 3)
    heads = [sorted(Path(out, "heads").iterdir())[-1].read_bytes() for out in ("exact", "run")]
    assert heads[0] == heads[1]


@pytest.mark.parametrize("noise", [3, 25])
def test_three_noisy_cameras_take_a_tenth_of_their_raw_size(noise):
    pictures = [scene(frame, noise) for frame in range(6)]

    class Cameras(Counter):
        def observe(self):
            seen = {f"camera{i}": np.roll(pictures[self.frame % 6], 7 * i, 0) for i in range(3)}
            return {"state": super().observe(), **seen}

    short = {"train": {"warmup_episodes": 1, "episodes": 0}, "eval": {"episodes": 0}}
    improve(Cameras, **short, logging={"all_observations": True})
    assert RUN.training.file(0).stat().st_size < 0.1 * 20 * 3 * pictures[0].nbytes


@settings(max_examples=150)
@given(
    st.sampled_from(["u1", "u2", "i4", "f2", "f4", "f8", "?"]),
    st.sampled_from([(70, 80), (70, 80, 1), (70, 80, 3), (3, 70, 80), (2, 20, 20, 3),
                     (20, 20, 4), (4, 20, 20), (2, 3, 70, 80)]),
    st.sampled_from(["wrist", "wrist_depth", "segmentation"]),
    st.booleans(),
    st.booleans(),
)  # fmt: skip
def test_an_image_comes_back_in_its_form_and_only_colour_may_change(
    dtype, shape, key, is_lossless, is_bgr
):
    ramp = sum(np.indices(shape)) / sum(shape)
    array = (ramp if dtype[0] == "f" else 255 * ramp).astype(dtype)
    if encoded := ImageEncoder(is_lossless, is_bgr).encode(key, array):
        back, is_colour = encoded.decode(), 3 in shape and key == "wrist"
        assert (back.dtype, back.shape) == (array.dtype, array.shape)
        allowed = 0.03 * float(array.max()) * (is_colour and not is_lossless)
        assert np.abs(back.astype(float) - array).max() <= allowed
    else:  # it is stored as it is
        assert dtype != "u1"


def test_a_number_that_is_not_finite_leaves_the_json_valid():
    episode = Bench().play()
    episode.decisions[0].values = np.float32([np.nan, -np.inf])
    write_episode(Path("e.mcap"), episode)
    for _, channel, message in messages("e.mcap"):
        if channel.message_encoding == "json":
            json.loads(message.data, parse_constant=pytest.fail)


def test_a_copy_of_a_recording_has_the_very_same_pictures():
    improve()
    write_episode(Path("copy.mcap"), RUN.training.read(0, decode=False))
    np.testing.assert_equal(asdict(read_episode(Path("copy.mcap"))), asdict(RUN.training.read(0)))


def test_a_disk_budget_drops_the_oldest_images_and_nothing_else(capsys):
    improve(out="all")
    whole = RunFolder(Path("all"))
    limit = 0.6 * sum(path.stat().st_size for path in whole.path.glob("recordings/*/*"))
    summary = improve(logging={"max_disk_gb": limit / 1e9})
    assert sum(path.stat().st_size for path in RUN.path.glob("recordings/*/*")) <= limit
    order = [
        (name, i) for name, n in (("base", 2), ("train", 4), ("final-v2", 2)) for i in range(n)
    ]
    kept = [RUN.recordings(name).read(i) for name, i in order]
    has_lost = [episode.has_lost_images for episode in kept]
    assert has_lost == sorted(has_lost, reverse=True) and has_lost[2] and not has_lost[-1]
    assert [bool(episode.views()) for episode in kept] == [not lost for lost in has_lost]
    before, after = whole.training.read(0), kept[2]
    assert (after.success, after.ending) == (before.success, before.ending)
    for key in ("executed", "state", "reward"):
        np.testing.assert_equal(*([getattr(f, key) for f in e.frames] for e in (before, after)))
    for old, new in zip(before.decisions, after.decisions, strict=True):
        np.testing.assert_equal(
            (new.features, new.observation["state"]), (old.features, old.observation["state"])
        )
    assert exports.dataset(RUN.path, ["base", "final"], False, Path("data"))["episodes"] == 2
    assert "has lost its images" in capsys.readouterr().err
    longer = {"train": {"episodes": 3}}
    again = smoothrl.improve(Rig(), Sampler(), config=longer, resume="run", progress=False)
    assert again["episodes"] == summary["episodes"] + 1


def test_a_budget_spares_what_is_damaged_or_has_yet_to_be_scored():
    improve()
    (torn := RUN.training.file(1)).write_bytes(data := torn.read_bytes()[:-9000])
    for is_scored in (True, False):
        with DiskBudget(RUN, 1e-9, is_scored, (said := []).append) as budget:
            budget.enforce()
        assert RUN.training.read(0).has_lost_images != is_scored
    assert torn.read_bytes() == data
    assert isinstance(said[-1], events.Warning) and "are kept" in said[-1].text


def test_check_estimates_the_bytes_of_an_episode():
    class Watched(Rig):
        episode = frame = 0
        get_observation = Rig.observe

    stated = {"environment": {"max_frames": 20}, "logging": {"all_observations": True}}
    config = fake_settings(**stated, model={"encoder": "none"})
    report = RunOptions(None, [config], Watched(), Sampler(), False).check()
    improve(**stated)
    assert report["disk"]["bytes"] == pytest.approx(RUN.training.file(0).stat().st_size, rel=0.15)
    (text,) = (finding["text"] for finding in report["findings"] if finding["topic"] == "disk")
    assert "for an episode of 20 frames" in text and "for 8 such episodes" in text


def test_a_stored_run_with_cameras_opens_whole_and_resumes():
    run = RunFolder.open(shutil.copytree(TESTS / "samples" / "cameras-3", Path("run")))
    decision = run.training.read(0).decisions[0]
    (robot := Rig()).episode, robot.frame = 0, decision.frame
    given, seen = robot.observe(), decision.observation
    for key in ("depth", "points"):
        np.testing.assert_array_equal(seen[key], given[key], strict=True)
    assert np.abs(seen["images"]["top"].astype(int) - given["images"]["top"]).mean() < 6
    assert run.training.read(0).labels["action_names"] == NAMES
    longer = {"train": {"episodes": 2}}
    summary = smoothrl.improve(Rig(4), Sampler(), config=longer, resume="run", progress=False)
    assert (summary["episodes"], summary["final"]["version"]) == (3, 2)
