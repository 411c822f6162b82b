"""The dashboard in headless Chromium."""

import contextlib
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from browser import Page, chromium, has_chromium
from helpers import cli, fake_settings, start, wait_until
from live import Live, calls
from network import certificate
from smoothrl.storage.run_folder import RunFolder

HTML = '<img src=x onerror="document.title=1"><b>hi</b>'
FILMING = {"environment": {"name": "fakes:Filming", "prompt": HTML}, "model": {"encoder": "none"}}
TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def page():
    if not has_chromium():
        pytest.skip("chromium and chromedriver are not installed")
    with chromium() as driver:
        yield Page(driver)


@contextlib.contextmanager
def ui(folder, *options):
    process = start("ui", folder, "--port", 0, *options)
    try:
        yield re.search(r"http\S+", process.stderr.readline())[0]
    finally:
        process.terminate()
    assert process.wait() == 130


def figure(page, name):
    return page.text(f"[data-figure={name}] b")


def test_it_follows_a_run_through_every_phase_and_agrees_with_its_summary(page):
    """The operator starts each episode, so the page has time to show every step."""
    counts = {"train": {"warmup_episodes": 2, "episodes": 3}, "eval": {"episodes": 2}}
    steps = [("Base evaluation", 2), ("Warm-up", 2), ("Training", 3), ("Final evaluation", 2)]
    with Live(FILMING, counts, {"control": {"operator": True}}) as live:
        page.open(live.url)
        for title, total in steps:
            for done in range(total):
                page.shows("#progress", f"{title}, {done} of {total}" if calls() else "")
                live.wait_for("waiting")
                if (title, done) == ("Warm-up", 1):
                    assert re.fullmatch(r"Warm-up, 1 of 2, 0:\d\d left", page.text("#progress"))
                    assert "Warm-up, 1 of 2" in cli("status", "run").stdout
                    page.draws("#curve polyline.base")
                    page.click("#to-episodes")
                    page.shows("#episodes", "Episode of train")
                    page.click("#to-overview")
                if (title, done) == ("Final evaluation", 1):
                    page.shows("[data-figure=final]", "only 1 of 2 trials")
                    assert not page.texts("#curve path.final")
                    assert not page.flaws()
                ticks = live.status()["ticks"]
                live.post("/ready")
                if (title, done) != ("Final evaluation", 1):
                    wait_until(lambda: live.status()["ticks"] > ticks)  # noqa: B023
        assert live.end()[0] == 0
    page.shows("#progress", "Finished")
    summary, status = live.run.result(), json.loads(cli("status", "run", "--json").stdout)
    for name in ("episodes", "late_chunks", "missed_ticks"):
        assert figure(page, name) == str(summary[name]) == str(status[name])
    for name in ("base", "final"):
        assert figure(page, name) == f"{summary[name]['success']:.1%}"
        assert status[name] == summary[name]
    assert figure(page, "recent") == f"{status['recent_success']:.1%}"
    assert status["recent_success"] == summary["training"]["success"]
    assert f"of {summary['ticks']}" in page.text("[data-figure=missed_ticks]")
    assert len(page.texts("#learning svg")) == 6
    page.shows("#over", "smoothrl ui run")
    wait_until(lambda: "REFUSED" in str(page.driver.get_log("browser")))
    assert not page.is_shown("lost")
    controls = (
        "return [...document.querySelectorAll('button, nav a')].filter((e) => e.offsetParent)"
    )
    assert not page.run(controls)
    page.driver.get(page.run("return report.href"))  # though the server has gone
    assert "Learning curve" in page.text("body")


def test_an_operator_watches_the_camera_and_steers_a_live_run(page):
    with Live(FILMING) as live:
        page.open(live.url)
        page.shows("#about", HTML)
        page.shows("#diagnosis", "timing.")
        page.draws("#latency .budget")
        page.draws("#timeline .execution")
        assert not page.run("return document.querySelector('#about img, #about b')")
        page.shows("#live", "image: live")
        pictures = set()
        source = "return document.querySelector('#live img').src"
        wait_until(lambda: pictures.add(page.run(source)) or len(pictures) > 3)
        Path("stuck").touch()
        page.shows("#live", "image: frozen")
        Path("stuck").unlink()
        page.shows("#live", "image: live")

        page.click("#to-episodes")
        page.draws("#episodes td")
        touch = {"x": 100, "y": page.run("return episodes.getBoundingClientRect().top") + 45}
        for kind, points in (("touchStart", [touch]), ("touchEnd", [])):
            page.driver.execute_cdp_cmd(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": points}
            )
        newest = int(page.text("#episodes td"))
        wait_until(lambda: int(page.text("#episodes td")) > newest + 3, 20)
        page.click("#to-overview")

        wait_until(lambda: live.status()["version"])
        page.press("p")
        page.shows("#state", "paused")
        page.shows("#robots", f"last ran v{live.status()['head']}")
        assert set(page.texts("#versions button")) == {"Pin"}  # which the next release cannot undo
        page.click("#rollback")
        page.shows("#cards", "pinned")
        page.driver.find_element("id", "resume").click()  # which then has the focus
        wait_until(lambda: live.status()["version"] == live.status()["versions"]["last_good"])
        page.press(" ")
        page.shows("#state", "estopped")
        at_rest = live.wait_at_rest()
        page.shows("#alerts", "pressed in the dashboard")
        page.press("X")
        page.shows("#state", "paused")
        assert len(calls()) == at_rest
        page.click("#resume")

        def is_discarded():
            page.click("#discard")
            return any(summary.ending == "discarded" for summary in live.run.training.summaries())

        wait_until(is_discarded)
        assert not page.is_shown("lost")
        live.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: page.is_shown("lost"), 20)
        page.shows("#live", "frozen")


def test_behind_tls_and_a_token_it_shows_the_camera_of_the_chosen_robot(page, monkeypatch):
    cert, key = certificate(".", "127.0.0.1")
    monkeypatch.setenv("SMOOTHRL_TOKEN", TOKEN)
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    # No other machine reaches this address, though it does not count as a name of loopback.
    control = {"host": "127.1", "tls_cert": str(cert), "tls_key": str(key)}
    with contextlib.ExitStack() as stack:
        live = stack.enter_context(
            Live(FILMING, {"async": {"rollout_workers": 0}, "control": control})
        )
        url = live.url.replace("127.1", "127.0.0.1")
        assert url.startswith("https://")
        for name, colour in (("red", "[255,0,0]"), (HTML, "[0,0,255]")):
            own = ("--name", name, f"environment.kwargs.colour={colour}")
            stack.callback(start("agent", "--config", "config.yaml", "--learner", url, *own).kill)
        page.open(url)
        wait_until(lambda: page.is_shown("login"))
        page.driver.find_element("id", "token").send_keys("wrong\n")
        page.shows("#lost", "token was refused")
        assert not page.is_shown("overview")
        page.driver.find_element("id", "token").clear()
        page.driver.find_element("id", "token").send_keys(TOKEN + "\n")
        page.shows("#robots", HTML)
        page.shows("#robots", "red")
        for name, channel in (("red", 0), (HTML, 2)):
            page.click(f"#robots button[value^='{name[:3]}']")
            page.shows("#live-title", f"Cameras of {name}")
            wait_until(lambda: [np.argmax(p) for p in page.pixels("#live img")] == [channel])  # noqa: B023
        assert not page.run("return document.querySelector('#robots img, #robots b, #live b')")
        page.driver.refresh()
        page.shows("#live-title", HTML)
        assert not page.flaws()

        page.run("sessionStorage.clear()")
        page.click("#to-operator")
        page.shows("#headline", "Enter the token")
        page.driver.find_element("id", "token").send_keys(TOKEN + "\n")
        page.shows("#to-robots", HTML)
        wait_until(lambda: [np.argmax(pixel) for pixel in page.pixels("#live img")] == [2])


def test_a_run_on_the_virtual_clock_prints_an_address_and_a_kill_shows_as_one(page):
    stated = fake_settings(environment={"num_envs": 2}, train={"episodes": 10**6})
    Path("config.yaml").write_text(json.dumps(stated))
    with start("train", "--config", "config.yaml", "--out", "my run") as process:
        try:
            page.open(
                next(re.search(r"http\S+", line)[0] for line in process.stderr if "http" in line)
            )
            page.shows("#progress", "Training, ")
            page.click("#pause")
            page.shows("#state", "paused")
            page.click("#resume")
            page.shows("#state", "running")
        finally:
            process.kill()
    done = len(RunFolder(Path("my run")).training) - 2
    expected = (f"Killed at Training, {done} of 1000000", "smoothrl train --resume 'my run'")
    status = cli("status", "my run").stdout
    assert all(text in status for text in expected), status
    with ui("my run") as url:
        page.open(url)
        page.shows("#progress", expected[0])
        assert (page.text("#state"), page.text("#reason code")) == ("killed", expected[1])
        assert not page.is_shown("report")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    short = {"train": {"warmup_episodes": 3, "episodes": 2, "critic_warmup_updates": 9}}
    config = {**short, "eval": {"episodes": 5}}
    smoothrl.improve("throw", config=config, out=folder / "throw", progress=False)
    for name, rate in (("a <b>", 1e-3), ("sweep/b", 3e-3)):
        stated = fake_settings(**FILMING, train={"lr": rate, "episodes": 14})
        stated["monitors"] = {"webhook": f"http://127.0.0.1:9/secret{rate}"}
        smoothrl.improve(config=stated, out=folder / name, progress=False)
    return folder


def test_the_viewer_explains_a_failure_beside_the_head_from_the_same_start(page, runs):
    run = RunFolder(runs / "throw")
    failed = [summary.index for summary in run.evaluation(0).summaries() if not summary.success][-1]
    episode = run.evaluation(0).read(failed)
    with ui(run.path) as url:
        page.open(f"{url}#view=episodes&set=base")
        page.draws("#episodes td")
        page.enter("#only", "failed", "change")
        wait_until(lambda: set(page.texts("#episodes .pill")) == {"failure"})
        page.click("#episodes button", "View")
        distance_cm = 100 * np.linalg.norm(episode.frames[-1].goal_offset)
        page.shows("#opened", f"It ended {distance_cm:.1f} cm from the goal")
        page.click("#opened button", "the final head from the same start")
        page.shows("#opened", f"B · Episode {failed} of final-v2")
        wait_until(lambda: len(page.pixels("#opened img")) == 2)
        page.enter("#scrub", 20, "input")
        wait_until(lambda: page.texts("#opened figcaption") == ["rendered again, at frame 20"] * 2)
        wait_until(lambda: "frame=20" in page.driver.current_url)

        page.driver.refresh()
        page.shows("#frame", "Frame 20")
        captions = page.texts("#plots .panels p")
        for letter, shown in zip("AB", (episode, run.evaluation(2).read(failed)), strict=True):
            (elbow,) = (text for text in captions if text.startswith(f"{letter} · elbow (rad): "))
            assert float(re.search(r": (\S+),", elbow)[1]) == pytest.approx(
                shown.frames[20].executed[2], 1e-3
            )
            for name in ("Critic's value", "bin_distance"):
                assert any(re.match(rf"{letter} · {name}: \d", text) for text in captions)
        axes = page.texts("#plots .chart")
        assert axes[::2] == axes[1::2]
        assert not page.flaws()
        area = page.driver.find_element("css selector", "#plots .chart div")
        page.run("arguments[0].scrollIntoView({block: 'center'})", area)
        area.click()  # in its middle
        middle = int(page.run("return scrub.max")) / 2
        assert int(page.run("return scrub.value")) == pytest.approx(middle, abs=1)
        page.press("k")
        page.shows("#frame", f"Frame {page.run('return scrub.max')} ")
        page.driver.get(f"{url}/dashboard/report")
        assert "5 trials, of which" in page.text("body")
        assert not page.flaws()


def test_a_folder_of_runs_is_compared_and_a_damaged_episode_spoils_nothing_else(page, runs):
    shutil.copytree(runs, "runs")
    train = RunFolder(Path("runs/a <b>")).training
    train.file(15).write_bytes(b"")
    train.file(14).write_bytes(train.file(14).read_bytes()[:-3000])
    for path in train.folder.glob("000013.*"):
        path.write_bytes(b"{")
    with ui("runs") as url:
        page.open(url)
        page.shows("#runs-table", "sweep/b")
        wait_until(lambda: len(page.texts("#runs-curves polyline[class^=run]")) == 3)
        assert not page.flaws()
        page.click("#runs-table input[value=throw]")
        wait_until(lambda: page.texts("#runs-settings h3") == ["train.lr"])
        wait_until(lambda: page.texts("#runs-about .key") == ["a <b>", "sweep/b"])
        assert len(page.texts("#runs-curves polyline[class^=run]")) == 2
        assert "0.003" in page.text("#runs-settings") and "secret" not in page.driver.page_source

        page.click("#runs-table a", "a <b>")
        page.shows("#progress", "Finished")
        assert not page.is_shown("estop")
        page.click("#versions button[value='3']")
        page.shows("#cards", "v3")
        page.click("#to-episodes")
        page.draws("#set option[value=train]")
        page.enter("#set", "train", "change")
        wait_until(lambda: page.texts("#episodes .pill")[:3] == ["damaged"] * 3)
        page.click("#episodes button", "View")
        page.shows("#opened", "is not a readable recording")
        page.enter("#number", 14, "input")
        page.click("#jump button")
        page.shows("#opened", "is torn")
        page.enter("#number", 2, "input")
        page.click("#jump button")
        page.shows("#opened", "Episode 2 of train")
        page.click("#opened button", "Beside a ")
        wait_until(lambda: len(page.pixels("#opened img")) == 2)
        assert sorted(page.texts("#opened .pill")) == ["failure", "success"]
        assert page.text("#episodes td") == "2"

        asked = "fetch(arguments[0], {method: arguments[1]}).then((r) => arguments[2](r.status))"
        for path, method, status in (
            ("estop?run=throw", "POST", 409),
            ("dashboard/episode?run=throw&set=../..", "GET", 404),
            ("dashboard/plots?run=throw&a=base/0", "GET", 200),
            ("dashboard/plots?run=throw&a=base/99", "GET", 404),
            ("dashboard/plots?run=throw&a=base/0&ranges=[1]", "GET", 400),
            ("dashboard/overview?run=../runs/throw", "GET", 404),
            ("dashboard/picture?run=throw&set=base&index=-1", "GET", 400),
        ):
            assert page.driver.execute_async_script(asked, path, method) == status
    assert '"promote"' in Path("runs/a <b>/registry.jsonl").read_text()
