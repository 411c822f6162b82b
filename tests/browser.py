"""Headless Chromium, from the system's packages."""

import os
import shutil

from selenium import webdriver

FLAGS = (
    "headless no-sandbox disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync disable-dev-shm-usage no-proxy-server"
)


def has_chromium():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def chromium(width=1366, height=900, niceness=0):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split():
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument(f"--window-size={width},{height}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    starting = {"preexec_fn": lambda: os.nice(niceness)} if niceness else {}
    return webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"), popen_kw=starting)
    )
