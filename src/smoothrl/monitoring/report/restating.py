"""Keeps an ended run's summary and report true, when pairs are added or a version is named."""

from smoothrl.config.settings import validate
from smoothrl.monitoring.analysis.summary import summarise_run
from smoothrl.monitoring.report.report import render_report
from smoothrl.storage.files import write_bytes, write_record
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
    if now["episodes"] != earlier["episodes"]:  # it was resumed and killed, which must still show
        return
    summary = {"diagnosis": None} | earlier | now
    write_record(run.summary_file, RUN_SUMMARY, summary, indent=2)
    write_bytes(run.report_file, render_report(run, config, summary).encode())
