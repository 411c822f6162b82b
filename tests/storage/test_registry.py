import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from helpers import Bench
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.algorithms.smoothrl.learner import SmoothRL
from smoothrl.config.schema import TimingConfig
from smoothrl.core.errors import FolderGone, InputError, SmoothRLError
from smoothrl.records.episode_summary import summarise_episode
from smoothrl.records.spec import HeadVersion
from smoothrl.run.head_selector import HeadSelector
from smoothrl.storage.files import atomic, never_recreate, write_bytes
from smoothrl.storage.registry import Registry


def a_head(version=1, episodes=10, **changes):
    bench = Bench()
    tensors = SmoothRL(bench.spec, bench.config.train).head_weights()
    for name, change in changes.items():
        tensors[name] = change(tensors[name])
    return HeadVersion(version, episodes, bench.spec, tensors)


@pytest.mark.parametrize(
    "changes",
    [
        {"layers.0.weight": lambda weight: weight * np.nan},
        {"layers.1.bias": lambda bias: bias[1:]},
        {"scale": np.zeros_like},
        {"mean": lambda mean: mean[1:]},
    ],
)
def test_a_head_that_is_not_finite_or_the_wrong_size_cannot_exist(changes):
    with pytest.raises(SmoothRLError, match="head version 1"):
        ChunkHead(Bench().spec, a_head(**changes))


@pytest.fixture
def registry(tmp_path):
    registry = Registry(tmp_path)
    for version in (1, 2, 3):
        registry.publish(a_head(version), "current", {"note": "hello"})
    return registry


def test_a_head_in_a_folder_that_has_moved_is_not_called_damaged(tmp_path):
    (run := tmp_path / "run").mkdir()
    never_recreate(run)
    (registry := Registry(run)).publish(a_head(), "current", {})
    run.rename(tmp_path / "moved")
    with pytest.raises(FolderGone):
        registry.load(1)


def overwrite(path, change):
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(change(data))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda _: Path("heads/v000001.safetensors").read_bytes(),
    ],
)
def test_a_damaged_version_is_refused_by_name_and_the_last_whole_one_offered(registry, damage):
    for version in (2, 3):
        overwrite(Path(f"heads/v00000{version}.safetensors"), damage)
    with pytest.raises(InputError, match=r"v000003.safetensors is .* version 1 is whole"):
        registry.load(3)
    with pytest.raises(InputError, match="v000002"):
        registry.promote(2, "test")
    with pytest.raises(InputError, match=r"no head version 7 .* use 1 to 3"):
        registry.load(7)


def test_a_version_never_changes_and_its_record_has_the_files_hash(registry):
    with pytest.raises(SmoothRLError, match="never changes"):
        registry.publish(a_head(2), "current", {})
    checksum = hashlib.sha256(Path("heads/v000002.safetensors").read_bytes()).hexdigest()
    assert registry.record(2).items() >= {"sha256": checksum, "note": "hello"}.items()


def test_a_pin_outlasts_releases_and_a_promotion_does_not(registry, tmp_path):
    other = Registry(tmp_path)  # as in another process
    other.pin(1, "test")
    registry.publish(a_head(4), "current", {})
    assert (registry.current, registry.last_good, registry.latest) == (1, 3, 4)
    other.promote(2, "test")
    registry.publish(a_head(5), "current", {})
    assert (registry.current, registry.pinned) == (5, False)
    assert Registry(tmp_path).slots() == registry.slots()


def test_a_rollback_holds_for_its_episodes_and_one_by_hand_pins(registry):
    registry.mark_good(1)
    registry.roll_back("robot", held_until=30)
    registry.publish(a_head(4, episodes=29), "current", {})
    assert registry.current == 1
    registry.publish(a_head(5, episodes=30), "current", {})
    assert registry.current == 5
    registry.roll_back("test")
    assert (registry.current, registry.pinned) == (1, True)
    with pytest.raises(InputError, match="last good too"):
        registry.roll_back("test")


def test_a_line_that_a_kill_tore_never_took_effect_and_spoils_no_other(registry, tmp_path):
    overwrite(Path("registry.jsonl"), lambda data: data[:-20])
    again = Registry(tmp_path)
    assert again.latest == 2
    again.publish(a_head(3, episodes=99), "current", {})
    assert Registry(tmp_path).load(3).episodes == 99


def test_a_save_that_is_cut_off_leaves_the_old_file(tmp_path):
    write_bytes(tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "file") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_an_agent_that_is_cut_off_rolls_back_to_a_head_that_it_still_has(tmp_path):
    bench, alerts, registry = Bench(release={"rollback_drop": 0.2}), [], Registry(tmp_path)
    slots, episode = (
        HeadSelector(registry, bench.spec, bench.config.train, alerts.append),
        bench.play(),
    )
    release = bench.config.release
    usual = summarise_episode(
        episode, TimingConfig(control_hz=30), bench.spec.space, ~bench.spec.space.is_delta
    )

    def play(success):
        version = slots.choose(0, release).version
        return replace(episode, version=version), replace(usual, version=version, success=success)

    for version in range(1, 61):
        registry.publish(a_head(version), "current", {})
        registry.follow(version, 1, False)
        registry.prune({version, 1}, 1)
        slots.add(*play(True))
    for count in range(30):
        slots.report(*play(count < 10 or registry.current == 1), release, 60)
    assert registry.current == 1
    assert [alert.text.split("; ")[-1] for alert in alerts] == ["rolled back to version 1"]


def test_a_promoted_version_counts_as_named_only_until_a_canary_replaces_it(tmp_path):
    registry = Registry(tmp_path)
    registry.publish(a_head(1), "current", {})
    registry.promote(1, "test")
    registry.publish(a_head(2), "canary", {})
    assert registry.is_named
    registry.end_canary(True, "")
    assert (registry.current, registry.is_named) == (2, False)
