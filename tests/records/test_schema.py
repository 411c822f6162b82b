from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Bench
from smoothrl.records import events, signals
from smoothrl.records.assignment import Assignment
from smoothrl.records.episode import Decision, Episode, Frame
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.schema import Schema
from smoothrl.records.score import Score
from smoothrl.records.spec import HeadSpec
from smoothrl.records.spec_record import SPEC
from smoothrl.storage import schemas
from smoothrl.transport.codec import decode, encode

SCHEMA = Schema("thing", 1, {"stored=own count": int, "note?": str})
VALUES = st.fixed_dictionaries(
    {"own": st.integers(), "count": st.integers()}, optional={"note": st.text()}
)


@given(VALUES, st.dictionaries(st.text().map("new {}".format), st.none() | st.text()))
def test_a_record_has_the_stored_names_and_a_reader_ignores_keys_that_it_does_not_know(
    values, more
):
    record = SCHEMA.write(values)
    assert record["stored"] == values["own"] and "own" not in record
    assert SCHEMA.read(record | more) == values


def test_a_missing_mistyped_or_undeclared_key_is_named():
    for record in ({"stored": 1}, {"stored": 1, "count": "many"}):
        with pytest.raises(ValueError, match=r"thing\.count"):
            SCHEMA.read(record)
    with pytest.raises(KeyError, match="other"):
        SCHEMA.write({"other": 1})


@pytest.mark.parametrize(
    ("schema", "kind", "apart"),
    [
        (schemas.FRAME, Frame, {"observation", "reduced", "visual", "keypoints"}),
        (schemas.DECISION, Decision, {"observation", "embeddings", "candidates"}),
        (schemas.EPISODE, Episode, {"frames", "decisions", "pictures", "condensed"}),
        (schemas.EPISODE_SUMMARY, EpisodeSummary, set()),
        (schemas.SCORE, Score, set()),
        (
            SPEC,
            HeadSpec,
            {
                "corrects",
                "base",
                "is_bound_measured",
                "has_room_to_imitate",
                "is_taught",
                "blends_base",
            },
        ),
    ],
)
def test_no_field_is_left_out_of_its_file_by_accident(schema, kind, apart):
    stored = schema.write({f.name: None for f in fields(kind) if f.name not in apart})
    assert stored.keys() == schema.types.keys()


def test_an_event_is_the_same_after_it_has_crossed_to_another_process():
    for event in (
        events.Alert("text", "traceback"),
        events.EpisodeScored("train", Score(1, None, note="no")),
        signals.RobotReady(HeadSpec.of(Bench().spec)),
        signals.RunCommand("assignments", assignments=(Assignment("train", 3),)),
    ):
        assert signals.unpack(decode(encode(signals.pack(event)))) == event
