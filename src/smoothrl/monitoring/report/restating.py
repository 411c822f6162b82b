"""Keeps an ended run's summary and report true, as pairs, versions and verdicts change."""

from smoothrl.config.settings import validate
from smoothrl.monitoring.analysis.summary import summarise_run
from smoothrl.monitoring.report.report import render_report
from smoothrl.storage.files import write_bytes, write_record
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import RUN_SUMMARY


def restate(run: RunFolder) -> None:
    earlier = run.result()
    if not earlier:
        return
    del earlier["format"]
    config = validate(run.read_settings())
    status = earlier["status"]
    warmup = config.train.warmup_episodes
    now = summarise_run(run, earlier["wall_s"], status, earlier.get("reason"), warmup)
    if earlier["episodes"] not in _counts_over_time(run.training):
        return  # it was resumed and killed, which must still show
    summary = {"diagnosis": None} | earlier | now
    write_record(run.summary_file, RUN_SUMMARY, summary, indent=2)
    write_bytes(run.report_file, render_report(run, config, summary).encode())


def _counts_over_time(training: Recordings) -> list[int]:
    """How many of these episodes counted at first, and after each mark."""
    is_trial = {i: training.recorded_summary(i).is_trial for i in range(len(training))}
    counts = [sum(is_trial.values())]
    for mark in training.marks.all():
        is_trial[mark.episode] = mark.verdict != "discard"
        counts.append(sum(is_trial.values()))
    return counts
