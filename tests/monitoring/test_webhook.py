"""Alerts against each service's documented rules, served on loopback."""

import sys

import pytest

import smoothrl
from helpers import fake_settings, wait_until
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring.loggers import webhook
from smoothrl.monitoring.loggers.webhook import Webhook, check_webhook
from smoothrl.records import events
from web import in_turn, serving

OK = (200, b"ok")
TEAMS = "/powerautomate/automations/direct/workflows/a1/triggers/manual/paths/invoke?sig=s3cr3t"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(webhook, "_RETRY_SEC", (0, 0, 0))
    with serving(in_turn(OK)) as server:
        yield server


def alert(url, text="it fell"):
    """The warnings that sending it gives."""
    warnings = []
    with Webhook(url, "run-1", warnings.append) as sender:
        sender.log(events.Alert(text))
        sender.log(events.Notice("nothing"))
    wait_until(lambda: not sender._thread.is_alive())
    return [warning.text for warning in warnings]


def discord(request):
    if request.headers["User-Agent"].startswith("Python-urllib"):
        return 403, b"error code: 1010"
    if not 0 < len(request.body.get("content", "")) <= 2000:
        return 400, {"message": "Cannot send an empty message", "code": 50006}
    return 204, b""


def test_a_plain_address_gets_the_released_body(server):
    assert not alert(f"{server.url}/hook")
    (request,) = server.requests
    assert isinstance(request.body.pop("time"), float)
    assert request.body == {"text": "run-1: it fell", "run": "run-1", "reason": "it fell"}
    assert request.headers["Content-Type"] == "application/json"


def test_discord_takes_even_a_long_alert_and_pings_nobody(server):
    server.answer = discord
    assert not alert(f"{server.url}/api/webhooks/12/to-ken?thread_id=3", "@everyone " * 500)
    (request,) = server.requests
    assert request.body["content"].startswith("run-1: @everyone")
    assert request.body["allowed_mentions"] == {"parse": []}


def test_teams_gets_a_card_and_a_flow_keeps_its_keys(server):
    assert not alert(server.url + TEAMS)
    body = server.requests[0].body
    (attached,) = body["attachments"]
    assert (body["type"], body["reason"]) == ("message", "it fell")
    assert attached["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attached["content"]["type"] == "AdaptiveCard"
    assert attached["content"]["body"][0]["text"] == "run-1: it fell"


def test_slack_shows_brackets_as_they_are(server):
    assert not alert(f"{server.url}/services/T01/B02/xyz", "<!channel> & <object>")
    assert server.requests[0].body["text"] == "run-1: &lt;!channel&gt; &amp; &lt;object&gt;"


@pytest.mark.parametrize("status", [301, 307, 308])
def test_an_address_that_has_moved_gets_the_alert_itself(server, status):
    server.answer = in_turn((status, b"", {"Location": "/new"}), OK)
    assert not alert(f"{server.url}/old")
    assert [(r.method, r.path, r.body["reason"]) for r in server.requests] == [
        ("POST", path, "it fell") for path in ("/old", "/new")
    ]


@pytest.mark.parametrize(
    ("status", "location", "sent"),
    [(302, "/login", 1), (303, "/login", 1), (301, "file:///nothing", 1), (301, "/old", 6)],
)
def test_no_other_redirect_counts_as_delivered(server, status, location, sent):
    server.answer = lambda r: (status, b"", {"Location": location}) if r.path == "/old" else OK
    (warning,) = alert(f"{server.url}/old")
    assert "redirect" in warning
    assert len(server.requests) == sent


def test_a_rate_limit_is_waited_out(server):
    server.answer = in_turn((429, b"rate_limited", {"Retry-After": "0.3"}), OK)
    assert not alert(server.url)
    assert server.requests[1].at - server.requests[0].at >= 0.3


def test_a_refusal_is_told_without_the_address(server):
    server.answer = lambda request: (404, f"Cannot POST {request.path}".encode())
    (warning,) = alert(f"{server.url}/x/s3cr3t")
    assert warning.endswith("it answered 404 (Cannot POST /x/(hidden))")
    assert len(server.requests) == 4


def test_another_scheme_goes_through_apprise(server, monkeypatch):
    apprise = pytest.importorskip("apprise")
    url = f"discord://{'1' * 18}/{'t' * 64}"
    monkeypatch.setattr(type(apprise.Apprise.instantiate(url)), "notify_url", server.url)
    server.answer = discord
    assert not alert(resolve([fake_settings(monitors={"webhook": url})]).monitors.webhook)
    assert [request.body["content"] for request in server.requests] == ["run-1: it fell"]

    server.answer = in_turn((301, b"", {"Location": "/new"}), OK)
    finding = check_webhook(server.url.replace("http", "json"), sends=True)
    assert (finding["verdict"], "301" in finding["text"]) == ("problem", True)


def test_an_address_that_cannot_work_is_refused_before_the_run(monkeypatch):
    pytest.importorskip("apprise")

    def refused(url, told):
        with pytest.raises(InputError, match=told) as caught:
            smoothrl.improve(config=fake_settings(monitors={"webhook": url}), progress=False)
        assert "s3cr3t" not in str(caught.value)

    refused("127.0.0.1/s3cr3t", "must be an http")
    refused("discrod://1/s3cr3t", "cannot use this discrod:// address")
    monkeypatch.setitem(sys.modules, "apprise", None)
    refused("json://127.0.0.1:9/s3cr3t", "pip install 'apprise")


def test_check_sends_a_test_alert_only_when_asked(server):
    assert check_webhook(server.url, sends=False)["verdict"] == "unknown"
    assert not server.requests
    report = smoothrl.check(config=fake_settings(monitors={"webhook": server.url}), test_alert=True)
    assert [f["verdict"] for f in report["findings"] if f["topic"] == "alerts"] == ["ok"]
    assert ["test alert" in request.body["text"] for request in server.requests] == [True]
    with pytest.raises(InputError, match=r"set monitors\.webhook"):
        smoothrl.check(config=fake_settings(), test_alert=True)
