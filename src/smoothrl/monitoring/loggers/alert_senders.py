"""Delivering one alert: as JSON to an http(s) address, and through Apprise to any other."""

import html
import http.client
import json
import re
import urllib.error
import urllib.request
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urljoin, urlsplit

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Message
from smoothrl.core.redaction import MASK
from smoothrl.core.text import printable, split_address
from smoothrl.transport.access import is_loopback
from smoothrl.transport.retry_after import retry_after_sec

Send = Callable[[Message], None]  # raises NotDelivered

_TIMEOUT_SEC = 5.0  # of one try, behind which later alerts wait
_MOST_REDIRECTS = 5  # more are taken for a loop
_MOST_CHARACTERS = 2000  # Discord's limit


class NotDelivered(SmoothRLError):
    """`wait_sec` is the service's Retry-After. With `is_final`, another try would fail too."""

    def __init__(self, why: str, wait_sec: float | None = None, is_final: bool = False) -> None:
        super().__init__(why)
        self.wait_sec = wait_sec
        self.is_final = is_final


def open_sender(url: str) -> Send:
    if split_address(url, "http", "https"):
        return partial(_post, url)
    apprise = optional("apprise", "a monitors.webhook that is not http(s)", "'apprise>=2.4'")
    asset = apprise.AppriseAsset(app_id="smoothrl", http_redirects=False, async_mode=False)
    service = apprise.Apprise.instantiate(url, asset)
    if service is None:
        raise InputError(
            f"monitors.webhook: Apprise cannot use this {url.partition(':')[0]}:// address; "
            "'apprise --details' lists the form of each service's"
        )
    return partial(_notify, url, apprise.Apprise(service))


def _notify(url: str, services: Any, alert: Message) -> None:
    result = services.notify(_shortened(alert["text"]), notify_type="warning", body_format="text")
    with result:
        if not result:
            said = " ".join(entry.message for entry in result.logs())
            raise NotDelivered(_without(url, said or "Apprise gave no reason"))


def _for_service(path: str, text: str) -> Message:
    """What a chat service needs beside the usual keys, which a flow at its address may read."""
    if re.search(r"/api(/v\d+)?/webhooks/\d+/[\w-]+/?$", path):  # Discord
        return {"content": _shortened(text), "allowed_mentions": {"parse": []}}
    if re.search(r"/triggers/manual/paths/invoke/?$", path):  # a Teams workflow
        block = {"type": "TextBlock", "text": _shortened(text), "wrap": True}
        card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
        attached = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        return {"type": "message", "attachments": [attached]}
    if re.fullmatch(r"/services/T\w+/B\w+/\w+/?", path):  # Slack, where <...> is a link or a ping
        return {"text": html.escape(text, quote=False)}
    return {}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """urllib would follow it with a GET, and leave the alert behind."""


def _post(url: str, alert: Message) -> None:
    body = json.dumps(alert | _for_service(urlsplit(url).path, alert["text"])).encode()
    headers = {"Content-Type": "application/json", "User-Agent": "smoothrl"}
    target = url
    for _ in range(1 + _MOST_REDIRECTS):
        parts = urlsplit(target)
        proxies = urllib.request.ProxyHandler({} if is_loopback(parts.hostname or "") else None)
        opener = urllib.request.build_opener(proxies, _NoRedirects)
        try:
            try:
                request = urllib.request.Request(target, body, headers)
                opener.open(request, timeout=_TIMEOUT_SEC).close()
                return
            except urllib.error.HTTPError as reply:
                with reply:
                    target = _moved_to(reply, target, url)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NotDelivered(_without(url, str(getattr(error, "reason", error)))) from None
    raise NotDelivered("it redirects again and again", is_final=True)


def _moved_to(reply: urllib.error.HTTPError, target: str, url: str) -> str:
    """Where to post instead. Raises NotDelivered if the reply says anything else."""
    if not 300 <= reply.code < 400:
        said = _without(url, reply.read(1000).decode(errors="replace"))
        why = f"it answered {reply.code}"
        if said:
            why += f" ({said})"
        raise NotDelivered(why, retry_after_sec(reply.headers.get("Retry-After")))
    location = reply.headers.get("Location", "")
    moved = urljoin(target, location)
    is_safe = location and split_address(moved, "https", urlsplit(target).scheme)
    if reply.code in (301, 307, 308) and is_safe:
        return moved
    # A 302 may lead to a login page, or to the result of a script that has taken the alert.
    raise NotDelivered(
        f"it answered {reply.code}, a redirect that is not followed; give the final address",
        is_final=True,
    )


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"


def _without(url: str, text: str) -> str:
    """An error page may quote a part of the address, and any part may be its password."""
    for part in sorted(re.findall(r"[\w-]{4,}", url.partition("://")[2]), key=len, reverse=True):
        text = text.replace(part, MASK)
    return printable(text)[:300].strip()
