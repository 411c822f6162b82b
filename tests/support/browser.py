"""Headless Chromium, from the system's packages."""

import contextlib
import os
import shutil

from selenium import webdriver

from helpers import wait_until

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync disable-dev-shm-usage no-proxy-server"
)


def has_chromium():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


# What a reader would trip over: text that is small, faint, cut off, on other text, or a torn number.
FLAWS = """
const flaws = [], boxes = [], pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
const light = (colour) => {
  pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1);
  const [r, g, b] = pen.getImageData(0, 0, 1, 1).data;
  const linear = (v) => (v <= 10 ? v / 255 / 12.92 : ((v / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
};
const width = document.documentElement.clientWidth;
if (document.documentElement.scrollWidth > width) flaws.push("the page scrolls sideways");
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
while (walker.nextNode()) {
  const node = walker.currentNode, parent = node.parentElement, text = node.data.trim();
  if (!text || !parent.checkVisibility() || parent.closest("title, option, :disabled")) continue;
  const style = getComputedStyle(parent), drawing = parent.closest("svg");
  if (parseFloat(style.fontSize) < 12) flaws.push(`small: ${text}`);
  let under = parent;
  while (getComputedStyle(under).backgroundColor === "rgba(0, 0, 0, 0)") under = under.parentElement;
  const pair = [light(drawing ? style.fill : style.color), light(getComputedStyle(under).backgroundColor)];
  if (Math.max(...pair) / Math.min(...pair) < 4.5) flaws.push(`faint: ${text}`);
  range.selectNodeContents(node);
  const lines = [...range.getClientRects()].filter((box) => box.width > 1);
  const edge = drawing?.getBoundingClientRect() ?? {left: 0, right: width};
  if (lines.some((box) => box.left < edge.left - 1 || box.right > edge.right + 1)) flaws.push(`cut off: ${text}`);
  if (lines.length > 1 && /^[-0-9.,%]+$/.test(text)) flaws.push(`torn: ${text}`);
  if (!parent.closest("header, #player, .scroll")) boxes.push(...lines.map((box) => [box, text]));
}
boxes.forEach(([a, text], i) => boxes.slice(i + 1).forEach(([b, other]) => {
  const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
  if (across > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3) flaws.push(`${text} is on ${other}`);
}));
return flaws;
"""


class Page:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def shows(self, selector, text):
        wait_until(lambda: text in self.text(selector), 40)

    def draws(self, selector):
        wait_until(lambda: self.texts(selector), 40)

    def click(self, selector, text=""):
        script = (
            "const b = [...document.querySelectorAll(arguments[0])].find((e) => "
            "e.textContent.includes(arguments[1])); return b?.offsetParent && !b.disabled && (b.click(), 1)"
        )
        wait_until(lambda: self.run(script, selector, text), 40)

    def enter(self, selector, value, event):
        script = (
            "const e = document.querySelector(arguments[0]); e.value = arguments[1];"
            "e.dispatchEvent(new Event(arguments[2], {bubbles: true}))"
        )
        self.run(script, selector, value, event)

    def press(self, key):
        webdriver.ActionChains(self.driver).send_keys(key).perform()

    def as_tablet(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": True}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def tap(self, selector, times=1, until=lambda: None):
        """With a finger, on the place where it is at first, once it is enabled."""
        script = """const e = document.querySelector(arguments[0]);
          if (!e?.checkVisibility() || e.disabled) return null;
          e.scrollIntoView({block: "nearest"});
          const box = e.getBoundingClientRect();
          return {x: box.left + box.width / 2, y: box.top + box.height / 2}"""
        wait_until(lambda: self.run(script, selector), 40)
        place = self.run(script, selector)
        with self.time_stopped():  # so that a busy machine still taps quickly
            for kind, points in [("touchStart", [place]), ("touchEnd", [])] * times:
                touch = {"type": kind, "touchPoints": points}
                self.driver.execute_cdp_cmd("Input.dispatchTouchEvent", touch)
            until()

    @contextlib.contextmanager
    def time_stopped(self):
        self.run("const now = performance.now(); performance.now = () => now")
        yield
        self.run("delete performance.now")

    def boxes(self, selector):
        """The left, top, width and height of each, by its id."""
        script = """return Object.fromEntries([...document.querySelectorAll(arguments[0])].map((e) => {
          const box = e.getBoundingClientRect(); return [e.id, [box.left, box.top, box.width, box.height]]; }))"""
        return self.run(script, selector)

    def is_shown(self, name):
        return self.run("return document.getElementById(arguments[0]).checkVisibility()", name)

    def pixels(self, selector):
        """The middle of each picture that has loaded, as RGB."""
        script = """return [...document.querySelectorAll(arguments[0])].filter((i) => i.naturalWidth).map((i) => {
          const pen = new OffscreenCanvas(3, 3).getContext("2d"); pen.drawImage(i, 0, 0, 3, 3);
          return [...pen.getImageData(1, 1, 1, 1).data.slice(0, 3)]; })"""
        return self.run(script, selector)

    def flaws(self):
        """On a phone, a tablet and a laptop, in light and dark."""
        found, call = [], self.driver.execute_cdp_cmd
        for width, scheme in ((360, "dark"), (390, "light"), (820, "dark"), (1366, "light")):
            size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            call("Emulation.setDeviceMetricsOverride", size)
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            call("Emulation.setEmulatedMedia", {"features": features})
            self.driver.execute_async_script(
                "requestAnimationFrame(() => setTimeout(arguments[0]))"
            )
            found += [f"{width}, {scheme}: {flaw}" for flaw in self.run(FLAWS)]
        return found


def chromium(width=1366, height=900, niceness=0):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split():
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:  # for whom it does not start otherwise
        options.add_argument("--no-sandbox")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument(f"--window-size={width},{height}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    options.accept_insecure_certs = True  # the tests' own
    starting = {"preexec_fn": lambda: os.nice(niceness)} if niceness else {}
    return webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"), popen_kw=starting)
    )
