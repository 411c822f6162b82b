"""LeRobot's own policies at each precision. These run with `make test-lerobot`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT, SUPPORT

pytestmark = pytest.mark.lerobot

PYTHON = ROOT / os.environ.get("LEROBOT_VENV", ".venv-lerobot") / "bin" / "python"
# The most that the RMS error may be, as a share of the actions' standard deviation.
TOLERANCE = {"fp16": 0.05, "bf16": 0.05, "int8": 0.05, "int4": 0.5}


@pytest.mark.parametrize("kind", ["act", "diffusion", "smolvla"])
def test_a_policy_gives_nearly_the_same_chunks_alone_in_a_batch_and_with_a_prefix(kind):
    make = ROOT / "examples" / "lerobot" / "make_checkpoint.py"
    subprocess.run([PYTHON, make, "checkpoint", kind], check=True)
    if kind == "smolvla":  # 16 bits are slow on a CPU, so its pictures are made small
        file, small = Path("checkpoint/config.json"), {"resize_imgs_with_padding": [64, 64]}
        file.write_text(json.dumps(json.loads(file.read_text()) | small))
    subprocess.run([PYTHON, SUPPORT / "lerobot_precisions.py", "checkpoint", "found"], check=True)
    found = np.load("found.npz")
    for precision, tolerance in TOLERANCE.items():
        errors = np.sqrt(np.square(found[precision] - found["fp32"]).mean(axis=(1, 2)))
        print(precision, errors, found[f"{precision} share"])
        assert 0 < errors.min() <= errors.max() < tolerance * found["fp32"].std(), precision
        assert (found[f"{precision} share"] > 0.7) == precision.startswith("int")
