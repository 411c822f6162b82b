"""What an open dashboard costs a 500 Hz robot, and how soon a run of 10,000 episodes opens."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests" / "support"))
import smoothrl
from browser import chromium
from smoothrl.storage.run_folder import RunFolder

EPISODES = 10_000
SMOOTHRL = [sys.executable, "-m", "smoothrl"]


def wait_for(condition) -> None:
    while not condition():
        time.sleep(0.01)


def ticks(browser, folder: Path, control_hz: int, *settings: str) -> str:
    """The browser runs at low priority, as it would if it were on the operator's own machine."""
    stated = (
        "environment.name=fast_loop:Robot environment.sim=true model.path=fast_loop:Base "
        f"environment.kwargs.journal={folder}.times environment.max_frames={5 * control_hz} "
        f"timing.clock=wall timing.control_hz={control_hz} "
        f"timing.budget={max(6, control_hz // 20)} "
        "train.warmup_episodes=1 train.episodes=5 eval.episodes=0 control.port=0"
    )
    command = [*SMOOTHRL, "train", "--json", "--out", folder, *stated.split(), *settings]
    process = subprocess.Popen(command, cwd=HERE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    if browser:
        wait_for((file := RunFolder(folder).control_file).exists)
        browser.get(json.loads(file.read_text())["url"])
    summary = json.loads(process.communicate()[0])
    if browser:
        assert browser.execute_script("return document.querySelector('#timeline .execution')")
        browser.get("about:blank")
    late = summary["tick_lateness_ms"]
    return f"{summary['ticks']:,} | {summary['missed_ticks']} | {late['p99']} ms | {late['max']} ms"


def long_run(folder: Path) -> None:
    """A short real one, whose last episode and version are repeated."""
    short = {"train": {"warmup_episodes": 2, "episodes": 1}, "eval": {"episodes": 2}}
    smoothrl.improve("throw", config=short, out=folder, progress=False)
    training, log = RunFolder(folder).training.folder, folder / "registry.jsonl"
    summary, event = (json.loads(path.read_text()) for path in (training / "000002.json", log))
    with log.open("a") as registry:
        for index in range(3, EPISODES):
            os.link(training / "000002.mcap", training / f"{index:06d}.mcap")
            changed = {"index": index, "version": index - 2, "success": index % 3 > 0}
            (training / f"{index:06d}.json").write_text(json.dumps(summary | changed))
            os.link(
                folder / "heads/v000001.safetensors", folder / f"heads/v{index - 1:06d}.safetensors"
            )
            print(json.dumps(event | {"version": index - 1, "episodes": index + 1}), file=registry)


def opening(browser, folder: Path) -> str:
    started = time.monotonic()
    with subprocess.Popen(
        [*SMOOTHRL, "ui", folder, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as ui:
        url, asked = re.search(r"http\S+", ui.stderr.readline())[0], time.monotonic()
        browser.get(url)
        wait_for(lambda: browser.execute_script("return document.querySelector('#curve .curve')"))
        shown = time.monotonic()
        ui.terminate()
    return f"{shown - asked:.2f} s from the address, {shown - started:.2f} s from the command"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        long_run(folder := Path(scratch, "long"))
        with chromium() as browser:
            print(
                *(f"{EPISODES:,} episodes: {opening(browser, folder)}" for _ in range(3)), sep="\n"
            )
        print("| Rate | Settings | Dashboard | Ticks | Missed | Late at p99 | Worst |")
        print("|---|---|---|---|---|---|---|")
        fifo = ["realtime.priority=50"]
        rows = [
            (30, [], True),
            *((500, s, is_open) for s in ([], fifo) for is_open in (False, True)),
        ]
        with chromium(niceness=19) as browser:
            for i, (rate, stated, is_open) in enumerate(rows):
                figures = ticks(browser if is_open else None, Path(scratch, str(i)), rate, *stated)
                page = "open" if is_open else "closed"
                print(f"| {rate} Hz | {' '.join(stated)} | {page} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
