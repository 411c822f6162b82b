"""Every command of the README and the manual, as written, in one new clone: make test-manual"""

import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress

import pytest

from helpers import ROOT
from network import Host

# What a reader leaves running in another terminal, and what it says once they may go on.
LASTING = {
    "--out runs/live timing.clock=wall": "control API",
    "async.rollout_workers=0": "waiting for robots",
    "smoothrl ui": "dashboard: http",
    "intervention.source=keyboard": "steer with",
}


def commands(page):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / page).read_text())
    return [line for line in "".join(blocks).replace("\\\n", "").splitlines() if line.strip()]


PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "smoothrl"
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return folder


def as_typed(command, stack):
    if command == "make test":  # which is run apart
        return ""
    if "--ray" in command:
        return f"{shlex.join(stack.enter_context(Host('manual')).prefix)} {command}"
    if word := next((word for part, word in LASTING.items() if part in command), None):
        return (
            f": > said; sleep infinity | script -qefc {shlex.quote(command)} said > /dev/null &\n"
            f"until grep -q '{word}' said; do ! grep -a 'error:' said || exit 1; sleep 0.2; done"
        )
    return command


@pytest.mark.manual
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_its_commands_run_as_written(page, clone):
    """The README comes first, as it does for a reader, and makes the environment."""
    text = "\n".join(commands(page))
    needed = [name for name in ("python3.12", "curl", "openssl") if name in text]
    if missing := [name for name in ("script", *needed) if not shutil.which(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    if "--ray" in text and os.geteuid():
        pytest.skip("Ray is tested in a network namespace, which takes root")
    ours = ("MAKE", "ARGS", "PYTHON", "PYTEST")  # make exports the variables that it is given
    own = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
    with ExitStack() as stack, (clone.parent / "output").open("w+") as output:
        start = [] if page == "README.md" else ["source .venv/bin/activate"]
        # A list of commands joined by && would not end the script if its first one failed.
        typed = [as_typed(command.replace(" && ", "; "), stack) for command in commands(page)]
        shell = subprocess.Popen(
            ["bash", "-exc", "\n".join([*start, *typed])],
            cwd=clone,
            env=own,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            shell.wait(3600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
        output.seek(0)
        print(output.read())
    assert shell.returncode == 0
