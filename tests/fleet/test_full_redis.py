"""The agent's uploader and the learner's receiver, around a real Redis of 12 MB."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from fakes import Counter
from helpers import fake_settings, wait_until
from network import reserved_port
from smoothrl.core.errors import ChannelClosed
from smoothrl.fleet.agent.uploader import RedisUploader
from smoothrl.fleet.redis_stream import open_stream
from smoothrl.fleet.server.server import FleetServer
from smoothrl.launch.resolve import resolve
from smoothrl.records import events
from smoothrl.storage.files import sha256_of
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.spool import Spool
from smoothrl.transport import redis as channels
from smoothrl.transport import redis_memory

redis = pytest.importorskip("redis")

PIECE = {"data": os.urandom(256 << 10)}


class Redis:
    def __init__(self):
        self.port = reserved_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self.start()

    def start(self):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(
            ["redis-server", *options, "--maxmemory", "12mb"], stdout=subprocess.PIPE
        )
        assert any(b"Ready to accept" in line for line in self.process.stdout)

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stream(self, run="a"):
        return channels.RedisChannel(self.url, f"smoothrl:{run}", f"smoothrl:{run}", 10_000)


@pytest.fixture
def server():
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    yield (server := Redis())
    server.kill()


def fill(stream, monkeypatch):
    """How many pieces it took."""
    with monkeypatch.context() as patch, pytest.raises(ChannelClosed, match=r"is full.*maxmemory"):
        patch.setattr(channels, "_FULL_SEC", 0)
        for count in range(100):
            stream.send({**PIECE, "number": count})
    return count


def read(stream):
    return [message["number"] for message in iter(lambda: stream.receive(0), None)]


@contextlib.contextmanager
def learner(server, name, **fleet):
    sections = {"fleet": {"redis_url": server.url, **fleet}, "async": {"rollout_workers": 0}}
    config = resolve([fake_settings(**sections, train={"episodes": 100}, eval={"episodes": 0})])
    told, over = [], threading.Event()
    with RunFolder.create(Path(name), config) as run:
        follow = FleetServer(config, run, None, told.append).receiver.follow
        threading.Thread(target=follow, args=(open_stream(config.fleet, "a"), over)).start()
        try:
            yield run, told
        finally:
            over.set()


class Noisy(Counter):
    """Each episode's last picture takes 3 MB, and the first one's more than Redis has."""

    render_mode = "rgb_array"

    def render(self):
        side = 2200 if self.episode == 1 else 1000
        return np.random.default_rng(self.episode).integers(256, size=(side, side, 3), dtype="u1")


def test_more_than_redis_holds_reaches_the_learner_and_its_follower(server):
    lossless = {"logging": {"lossless_images": True, "backends": []}, "eval": {"episodes": 0}}
    smoothrl.improve(Noisy(), config=fake_settings(**lossless), out="robot", progress=False)
    robot = RunFolder(Path("robot"))
    assert sum(path.stat().st_size for path in robot.path.rglob("*.mcap")) > 20e6
    with learner(server, "own") as (own, told), learner(server, "other", follow="a") as (other, _):
        wait_until(lambda: server.client.pubsub_numsub("smoothrl:a")[0][1] == 2)
        RedisUploader(Spool(robot), server.stream()).deliver(None, robot.spec())
        wait_until(lambda: len(own.training) == len(other.training) == 4)
    sent, *arrived = (
        [sha256_of(path) for path in sorted(run.training.folder.glob("*.mcap"))]
        for run in (robot, own, other)
    )
    assert arrived == [sent, sent]
    assert sum("nearly full" in e.text for e in told if isinstance(e, events.Notice)) == 1
    assert not [e for e in told if isinstance(e, events.Alert) and "Redis" in e.text]


def test_entries_of_another_release_are_skipped_with_one_alert(server):
    smoothrl.improve(config=fake_settings(eval={"episodes": 0}), out="robot", progress=False)
    robot = RunFolder(Path("robot"))
    for _ in range(3):
        server.stream().send({"recordings": "train", "digest": {}, "offset": 0})
    RedisUploader(Spool(robot), server.stream()).deliver(None, robot.spec())
    with learner(server, "own") as (own, told):
        wait_until(lambda: len(own.training) == 4)
    alerts = [event.text for event in told if isinstance(event, events.Alert)]
    assert sum("another release" in text for text in alerts) == 1


def test_nothing_is_deleted_while_there_is_room_or_before_it_is_read(server, monkeypatch):
    own = server.stream()
    own.send({"number": -1})
    assert (read(own), own.acknowledge(False)) == ([-1], False)
    count = fill(server.stream(), monkeypatch)
    own.acknowledge(False)
    assert read(own) == list(range(count))
    assert own.acknowledge(False)
    own.send({**PIECE, "number": count})
    kept = read(server.stream())
    assert 0 < kept[0] < kept[-1] == count


def test_a_follower_is_waited_for_until_it_falls_silent(server, monkeypatch):
    own, follower = server.stream(), server.stream()
    own.acknowledge(False)
    wait_until(lambda: server.client.pubsub_numsub("smoothrl:a")[0][1])
    follower.acknowledge(True)
    count = fill(own, monkeypatch)
    assert (len(read(own)), own.acknowledge(False)) == (count, False)
    monkeypatch.setattr(redis_memory, "_SILENCE_SEC", 0)
    assert own.acknowledge(False)


def test_an_earlier_run_makes_room_once_nobody_reads_it(server, monkeypatch):
    earlier, own = server.stream("earlier"), server.stream()
    server.client.xadd("somebody-elses", PIECE)
    server.client.xadd("somebody-elses", PIECE)
    earlier.acknowledge(True)
    count = fill(earlier, monkeypatch)
    assert not own.acknowledge(False)
    earlier.close()
    wait_until(lambda: own.acknowledge(False))
    own.send(PIECE)
    assert read(server.stream("earlier"))[-1] == count - 1
    assert server.client.xlen("somebody-elses") == 2


def test_room_is_made_again_after_redis_restarts(server, monkeypatch):
    own = server.stream()
    own.acknowledge(False)
    server.kill()
    with pytest.raises(ChannelClosed):
        own.acknowledge(False)
    server.start()
    count = fill(server.stream(), monkeypatch)
    assert (len(read(own)), own.acknowledge(False)) == (count, True)
    assert server.client.pubsub_numsub("smoothrl:a")[0][1] == 1


def test_a_server_that_allows_only_streams_still_carries_them(server):
    server.client.execute_command("ACL SETUSER default resetchannels -info -@pubsub")
    stream = server.stream()
    for number in range(3):
        stream.send({"number": number})
        assert not (stream.acknowledge(False) or stream.acknowledge(True))
        assert stream.receive(time.monotonic_ns())["number"] == number
