"""Headless Chromium, from the system's packages, with a run's dashboard open."""

import json
import os
import shutil
import time
from pathlib import Path

from selenium import webdriver

from smoothrl.storage.run_folder import RunFolder

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1366,900",
)


def chromium(niceness: int = 0) -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in _FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:  # for whom it does not start otherwise
        options.add_argument("--no-sandbox")
    starting = {"preexec_fn": lambda: os.nice(niceness)}
    service = webdriver.ChromeService(shutil.which("chromedriver"), popen_kw=starting)
    return webdriver.Chrome(options, service)


def open_dashboard(browser: webdriver.Chrome, folder: Path) -> None:
    """Of a run that is starting."""
    file = RunFolder(folder).control_file
    while not file.exists():
        time.sleep(0.01)
    browser.get(json.loads(file.read_text())["url"])
