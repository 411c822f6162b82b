import numpy as np
import pytest

from helpers import Bench
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.learn.smoothrl import SmoothRL
from smoothrl.store.files import atomic, write_bytes
from smoothrl.store.heads import Heads, HeadVersion


def a_head(**changes):
    bench = Bench()
    tensors = SmoothRL(bench.spec, bench.config.train).head_tensors()
    for name, change in changes.items():
        tensors[name] = change(tensors[name])
    return HeadVersion(1, 10, bench.spec, tensors)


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
        a_head(**changes)


def test_a_missing_or_torn_version_is_named(tmp_path):
    heads = Heads(tmp_path)
    heads.save(a_head())
    with pytest.raises(InputError, match=r"no head version 7 .* use 1 to 1"):
        heads.load(7)
    path = tmp_path / "v000001.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"v000001.safetensors is not a readable head"):
        heads.load(1)


def test_a_save_that_is_cut_off_leaves_the_old_file(tmp_path):
    write_bytes(tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "file") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
