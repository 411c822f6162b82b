import re

import numpy as np

from fakes import Counter
from helpers import Bench, Steady
from smoothrl.core.timing import SECOND_NS
from smoothrl.monitoring.charts.chart import Chart
from smoothrl.monitoring.charts.panels import Critic
from smoothrl.monitoring.charts.side_by_side import SideBySide
from smoothrl.monitoring.charts.trials import timeline_of

NO_CRITIC = Critic(0, True, [])


def an_episode(frames):
    return Bench(Counter(frames), head=Steady).play()


def cells_of(plots, count, title):
    groups = plots.groups([NO_CRITIC] * count, np.array(()))
    return next(group.cells for group in groups if group.title == title)


def labels_of(chart):
    return re.findall(r"<span.*?</span>", chart)


def test_marks_span_the_drawing_and_leave_out_what_is_not_finite():
    chart = Chart((10, 20), (0, 1))
    chart.line([(10, 0), (15, float("nan")), (20, 1)], "plain")
    chart.dot(15, float("inf"), "final")
    chart.box((0, 5), (0, 1), "shade")
    html = chart.html("a line")
    side = re.search(r'viewBox="0 0 (\d+)', html)[1]
    assert re.findall(r'points="(.*?)"', html) == [f"0,{side} {side},0"]
    assert "<path" not in html


def test_a_robots_own_names_stay_text():
    episode = an_episode(10)
    episode.labels = {"action_names": ['"><img src=x>']}
    first = cells_of(SideBySide([episode], {}), 1, "Actions")[0]
    assert first.name == '"><img src=x>'
    assert "&lt;img" in first.chart and "<img" not in first.chart


def test_an_episode_that_is_opened_next_keeps_the_axes_of_the_last():
    first = SideBySide([an_episode(30)], {})
    long = cells_of(first, 1, "State")[0].chart
    short = an_episode(10)
    alone = cells_of(SideBySide([short], {}), 1, "State")[0].chart
    after = cells_of(SideBySide([short], first.ranges), 1, "State")[0].chart
    assert labels_of(after) == labels_of(long) != labels_of(alone)


def test_candidates_that_were_passed_over_are_drawn_beside_the_one_that_ran():
    episode = an_episode(10)
    decision = episode.decisions[0]
    decision.values = np.array([0.1, 0.9, 0.5])
    decision.candidates = np.stack([decision.reference + shift for shift in (-1, 0, 1)])
    plots = SideBySide([episode], {})
    assert cells_of(plots, 1, "Actions")[0].chart.count('<polyline class="passed"') == 2
    (scores,) = (cell for cell in cells_of(plots, 1, "Outcome") if "scores" in cell.name)
    assert re.findall(r'<path class="(\w+)"', scores.chart) == ["passed", "passed", "chosen"]
    assert scores.reading.columns == [[3]]


def test_the_timeline_marks_only_a_chunk_that_overran_its_budget_as_late():
    bench = Bench(Counter(25), head=Steady, timing={"budget": 3})
    episode = bench.play()
    timing = bench.config.timing.frames
    budget_ns = int(timing.budget * SECOND_NS / timing.control_hz)
    for decision in episode.decisions:
        decision.latency_ns = budget_ns
    episode.decisions[2].latency_ns = budget_ns + 1_000_000
    dots = re.findall(r'<path class="(\w+)"', timeline_of(episode, timing))
    assert dots[:3] == ["arrival", "late", "arrival"]
