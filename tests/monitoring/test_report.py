import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import smoothrl
from fakes import Counter
from helpers import cli, fake_settings
from smoothrl.monitoring.analysis.summary import wilson_interval


def report(env=None, **sections):
    smoothrl.improve(env, config=fake_settings(**sections), out="run", progress=False)
    page = Path("run/report.html").read_text(encoding="utf-8")
    charts = map(ElementTree.fromstring, re.findall(r"<svg.*?</svg>", page))
    classes = {c.get("aria-label"): {part.get("class") for part in c} for c in charts}
    return page, classes


def test_it_has_the_curve_the_three_regions_and_both_trajectories():
    env = Counter(info=lambda frame, _: {"goal_offset": [frame - 15, 1, 2]})
    page, charts = report(env, timing={"latency_ms": 130})
    assert charts["Learning curve"] >= {"curve", "band", "base bold", "final bold"}
    assert charts["Timeline of chunks"] >= {"committed", "execution", "discarded", "reserve"}
    assert charts["Executed action 2"] >= {"base", "final"}
    assert "miss" in charts["Paths, base"] & charts["Paths, final"]
    assert "nan" not in re.findall(r"[a-z]+", page)


def test_it_stands_alone_and_keeps_the_users_text_as_text():
    page, _ = report(environment={"prompt": "</pre><script>alert(1)</script>"})
    assert not re.search(r"<script|<link|<img|src=|href=|url\(", page)
    assert page.count("&lt;script&gt;") == 2


@pytest.mark.parametrize(
    "sections",
    [
        {"eval": {"episodes": 0}},
        {"train": {"warmup_episodes": 1, "episodes": 0}},
        {"train": {"reward": "env"}, "timing": {"budget": 0}},
    ],
)
def test_unusual_runs_still_get_every_chart(sections):
    assert set(report(**sections)[1]) >= {
        "Learning curve",
        "Timeline of chunks",
        "Executed action 0",
    }


@pytest.mark.parametrize(
    ("successes", "trials", "interval"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (20, 20, (0.8389, 1))],
)
def test_intervals_are_wilsons(successes, trials, interval):
    assert wilson_interval(successes, trials) == pytest.approx(interval, abs=1e-4)


def test_a_run_whose_heads_were_all_taken_back_says_so():
    smoothrl.improve(config=fake_settings(eval={"episodes": 0}), out="run", progress=False)
    assert "ended on the base" not in Path("run/report.html").read_text()
    assert cli("promote", "run", "base").returncode == 0
    assert cli("train", "--resume", "run").returncode == 0
    assert "ended on the base" in Path("run/report.html").read_text()
    assert "ended on the base" in cli("status", "run", "--json").stdout
