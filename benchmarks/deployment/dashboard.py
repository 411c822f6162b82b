"""What an open dashboard costs a 500 Hz robot, and how soon a run of 10,000 episodes opens."""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from selenium.webdriver import Chrome

import smoothrl
from benchmarks.common.processes import SMOOTHRL, running
from benchmarks.common.timing import tick_figures
from benchmarks.deployment import fast_loop
from benchmarks.deployment.browser import chromium, open_dashboard
from benchmarks.harness.experiment import Figures
from smoothrl.storage.run_folder import RunFolder

_EPISODES = 10_000
# The rate, `realtime.priority`, and whether the dashboard is open.
_CASES = (
    (30, None, True),
    (500, None, False),
    (500, None, True),
    (500, 50, False),
    (500, 50, True),
)


def ticks(browser: Chrome, out: Path, hz: int, priority: int | None, is_open: bool) -> Figures:
    stated = (
        f"environment.name={fast_loop.__name__}:Robot model.path={fast_loop.__name__}:Base "
        f"environment.sim=true environment.kwargs.journal={out}.times "
        f"environment.max_frames={5 * hz} "
        f"timing.clock=wall timing.control_hz={hz} timing.budget={max(6, hz // 20)} "
        "train.warmup_episodes=1 train.episodes=5 eval.episodes=0 control.port=0"
    )
    command = [*SMOOTHRL, "train", "--json", "--out", out, *stated.split()]
    if priority:
        command.append(f"realtime.priority={priority}")
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if is_open:
            open_dashboard(browser, out)
        summary = json.loads(process.communicate()[0])
    if is_open:
        assert browser.execute_script("return document.querySelector('#timeline .execution')")
        browser.get("about:blank")
    case = {"hz": hz, "priority": priority, "dashboard": "open" if is_open else "closed"}
    return case | tick_figures(summary)


def make_long_run(folder: Path) -> None:
    """A short real one, whose last episode and version are repeated."""
    short = {"train": {"warmup_episodes": 2, "episodes": 1}, "eval": {"episodes": 2}}
    smoothrl.improve("throw", config=short, out=folder, progress=False)
    training = RunFolder(folder).training.folder
    heads = folder / "heads"
    log = folder / "registry.jsonl"
    summary = json.loads((training / "000002.json").read_text())
    event = json.loads(log.read_text())
    with log.open("a") as registry:
        for index in range(3, _EPISODES):
            os.link(training / "000002.mcap", training / f"{index:06d}.mcap")
            changed = {"index": index, "version": index - 2, "success": index % 3 > 0}
            (training / f"{index:06d}.json").write_text(json.dumps(summary | changed))
            os.link(heads / "v000001.safetensors", heads / f"v{index - 1:06d}.safetensors")
            print(json.dumps(event | {"version": index - 1, "episodes": index + 1}), file=registry)


def opening_sec(browser: Chrome, folder: Path) -> tuple[float, float]:
    """Until the learning curve is shown: from opening the address, and from `smoothrl ui`."""
    started = time.monotonic()
    with running([*SMOOTHRL, "ui", folder, "--port=0"], stderr=subprocess.PIPE, text=True) as ui:
        url = re.search(r"http\S+", ui.stderr.readline())[0]
        asked = time.monotonic()
        browser.get(url)
        while not browser.execute_script("return document.querySelector('#curve polyline.curve')"):
            time.sleep(0.01)
        shown = time.monotonic()
    return shown - asked, shown - started


def run() -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        make_long_run(Path(folder, "long"))
        with chromium() as browser:
            openings = [opening_sec(browser, Path(folder, "long")) for _ in range(3)]
        # At low priority, it takes as little as it would on the operator's own machine.
        with chromium(niceness=19) as browser:
            rows = [ticks(browser, Path(folder, str(i)), *case) for i, case in enumerate(_CASES)]
    from_address, from_command = zip(*openings, strict=True)
    return {
        "from_address_sec": [min(from_address), max(from_address)],
        "from_command_sec": [min(from_command), max(from_command)],
        "rows": rows,
    }
