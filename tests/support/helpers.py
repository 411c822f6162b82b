import os
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np

from fakes import Counter, Labeller
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.algorithms.smoothrl.spec import ChunkSpec
from smoothrl.config.settings import merge
from smoothrl.core.timing import VirtualClock
from smoothrl.launch.resolve import resolve
from smoothrl.records.actions import ActionSpace
from smoothrl.records.episode import Episode
from smoothrl.records.spec import RobotTraits
from smoothrl.robot.context import RobotContext
from smoothrl.robot.preflight.startup import make_driver, make_loop
from smoothrl.run.commands import CommandState
from smoothrl.serving.inference import InferenceRole
from smoothrl.transport.inline import InlineChannel

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
REACH = ROOT / "examples" / "reach" / "config.yaml"

FAKES = {
    "environment": {"name": "fakes:Counter", "sim": True},
    "model": {"path": "fakes:Labeller"},
    "timing": {"budget": 3},
    "train": {
        "warmup_episodes": 2,
        "episodes": 2,
        "critic_warmup_updates": 2,
        "updates_per_episode": 2,
    },
    "eval": {"episodes": 2},
    "control": {"port": 0},
    # TensorBoard's writer imports PyTorch, which would cost each launcher's process a second.
    "logging": {"backends": []},
    "python_path": [str(SUPPORT)],
}


def fake_settings(**sections):
    return merge(FAKES, {name.rstrip("_"): value for name, value in sections.items()})


class Steady(ChunkHead):
    """A head whose u is the same for every chunk."""

    def correct(self, decision, row, state):
        u = np.full(self.spec.output_shape, 0.5, np.float32)
        return self.spec.correction(u, decision.previous)


class Bench:
    """The real loop, link, server and codec on the virtual clock, around a fake robot and base."""

    def __init__(self, env=None, base=None, head=ChunkHead, **sections):
        self.env, self.base = env or Counter(), base or Labeller()
        self.config = config = resolve(
            [{"train": {"algorithm": "smoothrl"}}, fake_settings(**sections)]
        )
        self.clock = VirtualClock()
        self.clock.is_real_time = config.timing.clock == "wall"  # which it then stands in for
        self.commands = CommandState(config, lambda _: None, can_wait=False)
        channel = InlineChannel(
            InferenceRole(self.base, config.model, config.timing).handle, self.clock
        )
        context = RobotContext(self.clock, channel, None, lambda _: None, self.commands)
        self.loop = make_loop(config, make_driver(self.env, config), context)
        self.link, safety_filter = self.loop.inference, self.loop.safety_filter
        self.spec = ChunkSpec(
            algorithm="smoothrl",
            state_size=2,
            feature_size=0,
            **vars(config.timing.frames),
            residual=config.train.residual,
            residual_bound=tuple(
                np.resize(config.train.residual_bound, len(safety_filter.space.low)).tolist()
            ),
            accepts_committed=self.base.metadata["accepts_committed"],
            seam_frames=config.model.seam_frames or 0,
            robot=RobotTraits(safety_filter.space),
        )
        self.head = head(self.spec)

    def script_latencies(self, frames):
        """Each request takes the next of these numbers of frames, and none once they run out."""
        timing, remaining = self.config.timing.frames, iter(frames)
        self.link.latency.draw_ns = lambda _: timing.duration_ns(next(remaining, 0))
        return self

    def play(self, for_learning=True):
        self.episode = Episode(0, 0, 0, 0)
        self.loop.run(self.episode, self.head, for_learning=for_learning)
        return self.episode


def start(*arguments, module="smoothrl", **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **(pipes | options))


def cli(*arguments, **options):
    process = start(*arguments, **options)
    out, err = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_until(condition, timeout_sec=90):
    deadline = time.monotonic() + timeout_sec
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_waiting(thread):
    """Whether the thread is in a condition's wait or in a sleep, at this moment."""
    frame = sys._current_frames().get(thread.ident)
    if frame is None:
        return False
    (innermost,) = traceback.extract_stack(frame, limit=1)
    return frame.f_code is threading.Condition.wait.__code__ or "sleep(" in innermost.line


def children_of(pid):
    """{role: pid} for the role processes that this one started."""
    listing = subprocess.check_output(["ps", "-ww", "-A", "-o", "pid=,ppid=,args="], text=True)
    rows = [
        line.split()
        for line in listing.splitlines()
        if "smoothrl.launch.processes.role_main" in line
    ]
    return {row[5]: int(row[0]) for row in rows if int(row[1]) == pid}


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(state.stdout.strip()) and not state.stdout.strip().startswith("Z")


def files_in(folder):
    paths = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def space_of(*modes, limit=np.inf, size=3):
    high = np.resize(np.float32(limit), max(size, len(modes)))
    return ActionSpace(-high, high, np.resize(modes, len(high)).tolist())
