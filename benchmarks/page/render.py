"""Fills results.md.jinja with the records."""

from functools import partial
from pathlib import Path
from statistics import fmean

import jinja2

from benchmarks.from_cameras import plan as camera_plan
from benchmarks.from_cameras import suite as camera_suite
from benchmarks.from_states import plan as state_plan
from benchmarks.from_states import suite as state_suite
from benchmarks.harness.environments import ROOT
from benchmarks.harness.experiment import SEEDS
from benchmarks.harness.records import COMMITTED, Records
from benchmarks.page import seeds, tables
from benchmarks.paper import plan as paper_plan
from benchmarks.scratch import plan as scratch_plan

PAGE = ROOT / "docs" / "results.md"


def render(records: Records) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["grid"] = tables.grid
    environment.filters["percents"] = seeds.percents
    environment.filters["mean"] = fmean
    environment.filters["f"] = format
    return environment.get_template("results.md.jinja").render(
        record=records.find,
        seeds_of=partial(seeds.Seeds, records),
        seeds=SEEDS,
        age_mark=seeds.age_mark,
        table=tables.table,
        camera_plan=camera_plan,
        camera_suite=camera_suite,
        state_plan=state_plan,
        state_suite=state_suite,
        paper_plan=paper_plan,
        scratch_plan=scratch_plan,
    )


def write_page() -> Path:
    PAGE.write_text(render(Records(COMMITTED)), encoding="utf-8")
    return PAGE
