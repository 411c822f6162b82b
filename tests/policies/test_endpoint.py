"""OpenAI's client against the replies that OpenAI, vLLM and others document."""

import email.utils
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import Unavailable
from smoothrl.policies.language.answers import NoAnswer, answer_in
from smoothrl.policies.language.base import LanguageBase
from smoothrl.policies.language.endpoint import EndpointChat
from smoothrl.transport.retry_after import retry_after_sec
from web import completion, in_turn, refusal, serving

LEFT = completion("left")
TAGGED = st.lists(st.sampled_from(["<think>", "</think>", "<", "a", "\n"])).map("".join)


@pytest.fixture
def server():
    with serving(in_turn(LEFT)) as server:
        yield server


def chat(server, *replies, timeout_sec=60):
    server.answer = in_turn(*replies)
    return EndpointChat(f"{server.url}/v1", "m", timeout_sec, "model")


def choices(server, count, said):
    config = ModelConfig(path=f"{server.url}/v1")
    model = LanguageBase(config, said.append, subgoals=["left", "right", "none"], name="m")
    return [model.infer({"stage": 0})["features"].argmax() for _ in range(count)]


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (completion(None), "holds no answer"),
        (completion(None, reasoning_content="right"), "holds no answer"),
        (completion(None, refusal="I can't help with that."), "declined: I can't"),
        (completion("Not right, but", "length"), "cut off"),
        (completion("right", "content_filter"), "cut off"),
        (completion("<think>right, perhaps"), "middle of its reasoning"),
        (completion("<think>right</think>"), "holds no answer"),
    ],
)
def test_what_is_no_whole_answer_is_no_choice_and_is_not_cached(server, reply, why):
    server.answer, said = in_turn(reply, LEFT), []
    assert choices(server, 3, said) == [3, 0, 0]
    assert len(server.requests) == 2
    assert why in said[0]


@pytest.mark.parametrize(
    "content",
    [
        "<think>\nright?\n</think>\n\nleft",
        "right?</think>left",
        "[THINK]right?[/THINK]left",
        "<|channel|>analysis<|message|>right?<|end|><|channel|>final<|message|>left",
        [{"type": "thinking", "thinking": "right?"}, {"type": "text", "text": "left"}],
        "Hmm. " * 1000 + "left",
    ],
    ids=range(6),
)
def test_only_what_follows_the_reasoning_counts(server, content):
    server.answer = in_turn(completion(content))
    assert choices(server, 1, []) == [0]


@settings(max_examples=50)
@given(TAGGED, st.text("abc .,\n").filter(str.strip))
def test_no_reasoning_reaches_the_answer(reasoning, answer):
    assert answer_in(f"<think>{reasoning}</think>{answer}") == answer.strip()
    with pytest.raises(NoAnswer):
        answer_in(f"{reasoning}<think>{answer}")


def test_a_reasoning_model_gets_only_what_it_takes(server):
    def answer(request):
        if "max_tokens" in request.body:
            return refusal(400, "Unsupported parameter: 'max_tokens'", "unsupported_parameter")
        if "temperature" in request.body:
            text = "Unsupported value: 'temperature' does not support 0 with this model."
            return refusal(400, text, "unsupported_value")
        return LEFT

    model, server.answer = chat(server, LEFT), answer
    assert [model.ask("?", []) for _ in range(2)] == ["left", "left"]
    assert [request.body.get("temperature") for request in server.requests] == [0, None, None]


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (refusal(401, "Wrong key: sk-1234"), r"set SMOOTHRL_API_KEY \(Wrong key: \(hidden\)\)"),
        ((400, {"object": "error", "message": "too long"}), r"400 \(too long\)"),
        ((422, {"error": "Input validation error"}), "Input validation error"),
        ((502, b"Bad\x1b Gateway"), "Bad  Gateway"),
        ((200, {"error": {"message": "no provider"}}), "chat completion: no provider"),
        ((200, b"<html>"), "did not answer with JSON"),
        (completion("a" * 2**21), "under 1 MB"),
        ((307, b"", {"Location": "/elsewhere"}), "answered 307"),
        (refusal(429, "Check your plan.", "insufficient_quota"), "Check your plan"),
    ],
    ids=range(9),
)
def test_a_failure_is_told_in_the_servers_words(server, reply, told, monkeypatch):
    monkeypatch.setenv("SMOOTHRL_API_KEY", "sk-1234")
    with pytest.raises(Unavailable, match=told):
        chat(server, reply).ask("?", [])
    assert len(server.requests) == 1


@pytest.mark.parametrize(("status", "header"), [(429, "0.6"), (503, "0.1"), (429, None)])
def test_a_busy_server_is_asked_again_when_it_allows(server, status, header):
    busy = refusal(status, "Slow down.", **{"Retry_After": header} if header else {})
    assert chat(server, busy, LEFT).ask("?", []) == "left"
    assert server.requests[1].at - server.requests[0].at >= float(header or 0.25)


def test_a_pause_that_outlasts_the_time_limit_holds_for_later_questions(server):
    model = chat(server, refusal(429, "Slow down.", Retry_After="300"), LEFT)
    for told in ("429 .Slow down", "has asked for a pause"):
        with pytest.raises(Unavailable, match=told):
            model.ask("?", [])
    assert len(server.requests) == 1


@settings(max_examples=50)
@given(st.text("0123456789.-+einfa ,:GMTJ"), st.integers(0, 10**6))
def test_retry_after_is_seconds_or_a_date_or_nothing(text, seconds):
    assert 0 <= (retry_after_sec(text) or 0) < float("inf")
    assert retry_after_sec(str(seconds)) == seconds
    date = email.utils.formatdate(time.time() + seconds, usegmt=True)
    assert retry_after_sec(date) == pytest.approx(seconds, abs=60)


def test_what_is_meant_for_openai_reaches_no_other_server(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private")
    chat(server, LEFT).ask("?", [])
    assert "private" not in str(server.requests[0].headers)
    assert "Authorization" not in server.requests[0].headers


def test_no_service_is_imported_until_it_is_used():
    code = (
        "import sys, smoothrl.workflows.train, smoothrl.policies.language.base;"
        "print(*{'openai', 'apprise', 'wandb'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
