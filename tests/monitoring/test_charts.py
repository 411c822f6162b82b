import re

import numpy as np
import pytest

from fakes import Counter
from helpers import Bench, Steady
from smoothrl.core.timing import SECOND_NS
from smoothrl.monitoring.charts.chart import Chart
from smoothrl.monitoring.charts.panels import Critic
from smoothrl.monitoring.charts.side_by_side import SideBySide
from smoothrl.monitoring.charts.trials import approaches, commands, timeline_of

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


def places_of(chart, style):
    """Of its dots, from the bottom left, as shares of its sides."""
    found = re.findall(rf'<path class="{style}" d="M(-?\d+),(-?\d+)', chart)
    side = int(re.search(r'viewBox="0 0 (\d+)', chart)[1])
    return [(int(x) / side, 1 - int(y) / side) for x, y in found]


def test_a_miss_is_drawn_as_far_from_the_goal_as_it_was_in_any_direction():
    episodes = [an_episode(3), an_episode(3)]
    for episode, offset in zip(episodes, ([0.01, 0, 0], [0, 0.029, 0]), strict=True):
        for frame in episode.frames:
            frame.goal_offset = np.array(offset)
    _, from_above = approaches({"base": episodes})["base"]
    (right, _), (_, up) = places_of(from_above, "miss")
    ratio = float(re.search(r"aspect-ratio:([\d.]+)", from_above)[1])
    assert up < 1
    assert (up - 0.5) / ratio / (right - 0.5) == pytest.approx(2.9, abs=0.02)


def test_chunks_that_come_long_after_the_last_frame_are_drawn_where_they_came():
    bench = Bench(Counter(25), head=Steady, timing={"budget": 3})
    episode = bench.play()
    episode.decisions[1].latency_ns = 2 * SECOND_NS
    episode.decisions[2].latency_ns = 4 * SECOND_NS
    (first, _), (second, _) = places_of(timeline_of(episode, bench.config.timing.frames), "late")
    assert first < 0.6 < second <= 1


def test_a_long_line_keeps_a_spike_of_one_frame():
    episode = an_episode(700)
    episode.frames[401].executed = np.full(3, 1000.0)
    assert ">1000<" in commands({"base": episode}, 0, "x", 30)
