"""Calling a run's control API. It imports little, since an emergency stop waits for that."""

import contextlib
import http.client
import json
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from smoothrl.core.errors import InputError, SmoothRLError, Unavailable
from smoothrl.transport import access

_TIMEOUT_SEC = 10  # longer than the run itself waits for its robot to confirm


def call(run: str, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    """`run` is a folder or an address. Raises Unavailable if no run listens there."""
    url, certificate, headers = _find(run)
    # A folder's address is one that its run was told to listen on, and no stop may be turned away.
    is_meant = url != run or path.partition("?")[0] == "/estop"
    token = None
    with contextlib.suppress(InputError, ValueError):  # a server that needs a token says so
        token = access.token_for(url, is_meant)
    if token:
        headers["Authorization"] = f"Bearer {token}"
    try:
        connection = _connection(url, certificate)
        try:
            data = None if body is None else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, data, headers)
            response = connection.getresponse()
            status = response.status
            answer = json.loads(response.read())
        finally:
            connection.close()
    except ConnectionRefusedError:
        where = f"at {url}; give the run's folder" if url == run else f"in {run}"
        raise Unavailable(f"no run is listening {where}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise SmoothRLError(f"{url} did not answer as a control API does: {error}") from None
    if status == 401:
        raise access.unauthorised(url, token)
    if status == 410:
        raise Unavailable(f"no run is listening in {run}")
    if status != 200:
        text = answer.get("error", answer) if isinstance(answer, dict) else answer
        if status < 500:
            raise InputError(str(text))
        raise SmoothRLError(str(text))
    return dict(answer)


def _find(run: str) -> tuple[str, str | None, dict[str, str]]:
    """Its address, its own certificate, and the headers that say which run is meant."""
    if "://" in run:
        return run, None, {}
    folder = Path(run)
    try:
        run_id = json.loads((folder / "run.json").read_bytes())["id"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} is not a run folder; give one, or an address such as http://127.0.0.1:8001"
        ) from None
    try:
        note = json.loads((folder / "control.json").read_bytes())
    except (OSError, ValueError):
        raise Unavailable(f"no run is listening in {folder}") from None
    headers = {access.RUN_HEADER: run_id.encode(errors="replace").hex()}
    headers[access.FOLDER_HEADER] = str(folder.stat().st_ino)
    return note["url"], note["certificate"], headers


def _connection(url: str, certificate: str | None) -> http.client.HTTPConnection:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError(f"'{url}' is not a control API's address; write http://HOST:PORT")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(parts.hostname, parts.hostname)
    if parts.scheme == "http":
        return http.client.HTTPConnection(host, parts.port, _TIMEOUT_SEC)
    context = ssl.create_default_context(cafile=certificate)
    if certificate:  # the run's own, which is trusted under any name
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return http.client.HTTPSConnection(host, parts.port, timeout=_TIMEOUT_SEC, context=context)
