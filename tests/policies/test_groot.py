"""The client, against the stand-in for GR00T's stock server in examples/groot."""

import contextlib
import runpy
import threading
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smoothrl
from fakes import Camera
from helpers import ROOT, fake_settings, wait_until
from network import reserved_port
from servers import Server, stock_server
from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.config.settings import merge, read_file
from smoothrl.core.errors import InputError, OtherModel, RequestError, Unavailable
from smoothrl.policies.loading import load_base
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.query import Query
from smoothrl.policies.servers.groot_modalities import Modalities
from smoothrl.storage.run_folder import RunFolder

pytest.importorskip("zmq")

EXAMPLE = ROOT / "examples" / "groot"
STOCK = runpy.run_path(str(EXAMPLE / "stock_server.py"))
LANGUAGE = STOCK["LANGUAGE"]
INPUTS = {"state.arm": "state"}


class Echo:
    """The arm's action is its newest state. The gripper's is the item's place in the batch."""

    def __init__(self, video=(0,), state=(0,), cameras=("image",), before=lambda _: None):
        self.modalities = {
            "video": {"delta_indices": list(video), "modality_keys": list(cameras)},
            "state": {"delta_indices": list(state), "modality_keys": ["arm"]},
            "language": {"delta_indices": [0], "modality_keys": [LANGUAGE]},
            "action": {"delta_indices": list(range(16)), "modality_keys": ["arm", "gripper"]},
        }
        self.seen, self.resets, self.before = [], 0, before

    def get_action(self, observation):
        self.before(observation)
        self.seen.append(observation)
        arm = observation["state"]["arm"][:, -1:].repeat(16, 1)
        places = np.arange(len(arm), dtype=np.float32)[:, None, None]
        return {"gripper": places.repeat(16, 1), "arm": arm}

    def reset(self):
        self.resets += 1


class Dies(BaseException):
    pass


@contextlib.contextmanager
def groot(policy=None, port=0, answer=None, **options):
    server, stop = STOCK["Server"](policy or Echo(), port, **options), threading.Event()

    def run():
        with contextlib.suppress(Dies):
            while not stop.is_set():
                if server.socket.poll(20):
                    server.socket.send((answer or server.answer)(server.socket.recv()))
        server.socket.context.destroy(0)

    (thread := threading.Thread(target=run, daemon=True)).start()
    try:
        yield server.url
    finally:
        stop.set()
        thread.join()


def pipeline(url, wait_sec=30, say=print, **model):
    config = ModelConfig(**{"path": url, "inputs": INPUTS, "encoder": "none", **model})
    return Pipeline(load_base(config, AsyncConfig(sample_timeout_sec=wait_sec), say), config)


def query(value=1.0, side=24, **options):
    image = np.full((side, 32, 3), 9, np.uint8)
    return Query({"state": np.full(2, value), "image": image, "prompt": "go"}, **options)


def settings(url, prompt="go", **model):
    return fake_settings(
        environment={"prompt": prompt},
        model={"path": url, "inputs": INPUTS, "encoder": "none", **model},
        train={"episodes": 0, "residual_bound": 0.05},
        eval={"episodes": 0},
    )


@pytest.mark.parametrize(
    ("release", "is_wrapped"),
    [("n1.5", False), ("n1.6", False), ("n1.6", True), ("n1.7", False), ("n1.7", True)],
)
def test_each_release_gets_its_own_form_and_one_batch(release, is_wrapped):
    with groot(policy := Echo(), release=release, use_sim_policy_wrapper=is_wrapped) as url:
        base = pipeline(url)
        outcomes = base.infer([query(5, first=True), query(6), query(7)])
        base.infer([query()])
    assert [each["actions"][15].tolist() for each in outcomes] == [[5, 5, 0], [6, 6, 1], [7, 7, 2]]
    assert [seen["video"]["image"].shape[:2] for seen in policy.seen] == [(3, 1), (1, 1)]
    assert policy.seen[0]["language"] == {LANGUAGE: [["go"]] * 3}
    assert policy.resets == (release != "n1.5")


def test_a_run_sends_its_candidates_together_and_each_modality_its_own_frames():
    class Blinks(Camera):
        def observe(self):
            return super().observe() | {"image": np.full((24, 32, 3), self.frame, np.uint8)}

    with groot(policy := Echo(video=(-5, 0), state=(-2, -1, 0))) as url:
        smoothrl.improve(Blinks(), config=settings(url, candidates=4), progress=False)
    assert (last := policy.seen[-1])["state"]["arm"][:, :, 1].tolist() == [[16, 17, 18]] * 4
    assert last["video"]["image"][:, :, 0, 0, 0].tolist() == [[13, 18]] * 4


def test_keys_are_found_by_name_and_model_inputs_says_the_rest():
    red = np.zeros((3, 24, 32), np.float32)
    red[0] = 1
    seen = {"observation.images.front": red, "hand": red[::-1], "joints": {"arm": np.arange(2)}}
    asked = Query(seen | {"prompt": "go", "battery": 3.0})
    with groot(policy := Echo(cameras=("front", "wrist"))) as url:
        base = pipeline(url, inputs={"video": {"wrist": "hand"}})
        assert base.infer([asked])[0]["actions"][0].tolist() == [0, 1, 0]
    corners = {name: video[0, 0, 0, 0].tolist() for name, video in policy.seen[0]["video"].items()}
    assert corners == {"front": [255, 0, 0], "wrist": [0, 0, 255]}
    assert set(base.keys_taken(asked)) & {"battery", "hand", "joints.arm"} == {"hand", "joints.arm"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"inputs": {"state.arm": "state", "video.top": "image"}},
            f"video.top is none of the server's modalities, .* video.image, state.arm, {LANGUAGE}",
        ),
        ({"inputs": {"state.arm": "image"}}, "for the server's state.arm, must be a vector"),
        ({"inputs": INPUTS | {"video.image": "state"}}, "video.image, must be one image"),
        ({"prompt": None}, f"needs an instruction for {LANGUAGE}; set environment.prompt"),
        (
            {"inputs": {"state.arm": ["state", "state"]}},
            r"5 columns, and the robot's 3; .* action.arm \[0, 1, 2, 3\], action.gripper \[4\]",
        ),
        ({"actions": {"columns": [0, 1, 7]}}, r"column 7, .* action.gripper \[2\]"),
        ({"jpeg_quality": 90}, "reads no JPEG"),
        ({"ca_file": "ca.pem"}, "has no TLS"),
        ({"precision": "bf16"}, "precision is its own"),
        ({"path": "ws://127.0.0.1:1", "inference_backend": "groot"}, "write tcp://HOST:PORT"),
        ({"standby": ["ws://127.0.0.1:1"]}, "write tcp://HOST:PORT"),
    ],
)
def test_a_mismatch_is_refused_before_motion(change, message):
    with groot() as url, pytest.raises(InputError, match=message):
        smoothrl.improve(env := Camera(), config=settings(url, **change))
    assert not env.sent


def test_a_modality_that_the_robot_lacks_lists_both_sides():
    both = r"needs video.front, .* has 'image' as uint8 .* modalities are video.front, state.arm"
    with groot(Echo(cameras=["front"])) as url, pytest.raises(InputError, match=both):
        smoothrl.improve(env := Camera(), config=settings(url))
    assert not env.sent


def test_a_name_that_fits_two_keys_is_not_guessed():
    asked = query()
    asked.observation["left"] = {"image": asked.observation["image"]}
    with groot() as url:
        assert "could be image or left.image" in str(pipeline(url).infer([asked])[0])


def test_other_shapes_and_a_refused_item_do_not_fail_the_rest():
    def before(observation):
        if (observation["state"]["arm"] == 2).any():
            raise ValueError("out of range")

    with groot(Echo(before=before)) as url:
        first, bad, larger, last = pipeline(url).infer([query(1), query(2), query(3, 48), query(4)])
    assert isinstance(bad, RequestError) and "answered with an error: out of range" in str(bad)
    assert [each["actions"][0, 0] for each in (first, larger, last)] == [1, 3, 4]


@pytest.mark.parametrize(
    ("most", "sizes", "failed"),
    [(2, [4, 2, 2], 0), (1, [4, 2, 1, 1, 2, 1, 1], 0), (0, [4, 2, 1], 4)],
)
def test_samples_are_split_until_the_server_takes_them_and_no_further(most, sizes, failed):
    asked = []

    def before(observation):
        asked.append(len(observation["state"]["arm"]))
        if asked[-1] > most:
            raise MemoryError

    with groot(Echo(before=before)) as url:
        outcomes = pipeline(url).infer([query()] * 4)
    assert (asked, sum(isinstance(each, RequestError) for each in outcomes)) == (sizes, failed)


@given(st.sets(st.integers(-3, 20), min_size=1).map(sorted).filter(lambda frames: frames[-1] >= 0))
def test_each_frame_gets_the_action_that_is_for_it_or_else_the_next(frames):
    modalities = Modalities(action={"modality_keys": ["arm"], "delta_indices": frames})
    chunks, _ = modalities.chunks({"arm": np.float32(frames)[None, :, None]}, 1)
    expected = [min(f for f in frames if f >= row) for row in range(frames[-1] + 1)]
    assert chunks[0, :, 0].tolist() == expected


@pytest.mark.parametrize("gripper", [None, np.zeros((1, 8, 1)), np.zeros((1, 16))])
def test_an_action_that_breaks_the_modality_config_is_refused(gripper):
    class Odd(Echo):
        def get_action(self, observation):
            return super().get_action(observation) | {"gripper": gripper}

    with groot(Odd()) as url:
        assert "promises (1, 16, size)" in str(pipeline(url).infer([query()])[0])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"ERROR", "pickles, which smoothrl never reads"),
        (b"PK\x03\x04 and the rest of what torch.save writes", "n1.5-release or later"),
        (b"hello", "does not speak GR00T's protocol"),
        (msgpack.packb({}), "gives no GR00T modality config"),
        (msgpack.packb({"action": {"as_json": {}}}), "it names no action"),
    ],
)
def test_a_server_of_another_kind_is_bad_input(reply, message):
    with groot(answer=lambda _: reply) as url, pytest.raises(InputError, match=message):
        pipeline(url)


def test_the_token_is_sent_and_a_wrong_one_is_not_shown(monkeypatch):
    monkeypatch.delenv("SMOOTHRL_TOKEN", raising=False)
    with groot(api_token="the-right-one") as url:
        with pytest.raises(InputError, match="asks for a token; set SMOOTHRL_TOKEN"):
            pipeline(url)
        monkeypatch.setenv("SMOOTHRL_TOKEN", "a-wrong-one")
        with pytest.raises(InputError, match="refused the token") as refusal:
            pipeline(url)
        monkeypatch.setenv("SMOOTHRL_TOKEN", "the-right-one")
        assert pipeline(url).infer([query(4)])[0]["actions"][0, 0] == 4
        monkeypatch.setattr("smoothrl.transport.access.is_loopback", lambda _: False)
        with pytest.raises(InputError, match="not sent unencrypted"):
            pipeline(url)
    assert "a-wrong-one" not in str(refusal.value)


def test_a_reply_that_comes_after_its_deadline_is_never_taken_for_the_next():
    go = threading.Event()
    with groot(Echo(before=lambda _: go.wait())) as url:
        base = pipeline(url, wait_sec=0.2)
        late = base.infer([query(1), query(1)])
        go.set()
        assert base.infer([query(4, patient=True)])[0]["actions"][0, 0] == 4
    assert all(isinstance(each, Unavailable) and "within 0.2 s" in str(each) for each in late)


def test_a_server_that_is_not_up_is_waited_for_and_one_that_never_comes_is_bad_input():
    port = reserved_port()
    url = f"tcp://127.0.0.1:{port}"
    said, bases = [], []
    with pytest.raises(InputError, match=r"cannot reach .* start the server"):
        pipeline(url, connect_timeout_sec=0.3)
    thread = threading.Thread(target=lambda: bases.append(pipeline(url, say=said.append)))
    thread.start()
    wait_until(lambda: said)
    with groot(port=port):
        thread.join()
        assert bases[0].infer([query(4)])[0]["actions"][0, 0] == 4
    assert "waiting up to 120 s" in said[0]


def test_an_openpi_server_under_a_tcp_address_is_pointed_out():
    with stock_server(lambda *_: None) as url, pytest.raises(InputError, match="write ws://"):
        pipeline(url.replace("ws", "tcp"), connect_timeout_sec=0.3)


def dying_after(count):
    left = iter(range(count))

    def before(_):
        if next(left, None) is None:
            raise Dies

    return Echo(before=before)


def test_a_death_is_noticed_without_a_time_out_and_only_the_same_model_may_come_back():
    port = reserved_port()
    with groot(dying_after(0), port) as url:
        base = pipeline(url)
        assert "lost the connection" in str(base.infer([query()])[0])
    with groot(port=port, release="n1.5"):
        assert base.infer([query(4, patient=True)])[0]["actions"][0, 0] == 4
    with groot(other := Echo(cameras=["image", "wrist"]), port):  # between two requests
        for _ in range(2):
            (outcome,) = base.infer([query(patient=True)])
            assert isinstance(outcome, OtherModel) and "video.image, video.wrist" in str(outcome)
    assert not other.seen


def test_the_standby_answers_the_same_request_and_the_ledger_says_so():
    with groot(dying_after(4)) as first, groot(release="n1.6") as second:
        config = settings(first, standby=[second], candidates=1)
        summary = smoothrl.improve(Camera(), config=config, out="run", progress=False)
    assert (summary["starved_ticks"], summary["refused_chunks"]) == (0, 0)
    decisions = RunFolder(Path("run")).training.read(0).decisions
    assert [decision.server for decision in decisions[:6]] == [first] * 3 + [second] * 3


def test_our_server_in_front_of_it_passes_on_batches_and_history():
    with (
        groot(policy := Echo(state=(-1, 0), cameras=[])) as url,
        Server(url, "model.inputs.state.arm=state") as server,
    ):
        batch = [{"state": [i, i], "observation_history": [{"state": [9, 9]}]} for i in range(3)]
        status, answer = server.http("/infer_batch", {"obs": batch, "task": "go"})
    assert status == 200 and [chunk[0][0] for chunk in answer["actions"]] == [0, 1, 2]
    assert policy.seen[0]["state"]["arm"][:, :, 0].tolist() == [[9, 0], [9, 1], [9, 2]]


def test_the_example_runs_on_the_wall_clock_and_a_run_refuses_other_modalities_later():
    def policy(action):
        parts = dict.fromkeys(("finger", "puck", "spot"), 2)
        return STOCK["Policy"](STOCK["PushPuckBase"](), parts, {action: 2})

    short = {"train": {"warmup_episodes": 1, "episodes": 0, "critic_warmup_updates": 0}}
    short |= {"eval": {"episodes": 0}, "environment": {"max_frames": 12}}
    config = merge(read_file(EXAMPLE / "config.yaml"), short)
    with groot(policy("finger")) as url:
        smoothrl.improve(None, url, config, out="run", progress=False)
        wall = {"timing": {"clock": "wall"}, "control": {"port": 0}}
        assert smoothrl.evaluate("run", config=wall, episodes=1, progress=False)["ticks"] >= 12
    with groot(policy("wrist")) as url, pytest.raises(InputError, match=r"keys action\.finger"):
        more = {"model": {"path": url}, "train": {"episodes": 1}}
        smoothrl.improve(config=more, resume="run", progress=False)
