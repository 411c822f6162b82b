"""Taking secrets out of text that is on its way to a person, a log or a page."""

import re
from collections.abc import Callable

MASK = "(hidden)"

_SHORTEST = 4  # a shorter one would match inside ordinary words
_PASSWORD = re.compile(r"(^|_)(pass(word|wd|phrase|code)?|pwd?|pin)\d*$")
_SECRET = re.compile(
    r"(^|_)(secrets?|credentials?|auth(orization)?|bearer|cookie|signature|sig"
    r"|(api|access|secret|private|licen[cs]e|auth|app|subscription)_?key|(api|access|auth)?token)$"
)
_OF_A_TOKENISER = re.compile(r"(pad|[eb]os|unk|sep|cls|mask|stop|start|end|image|action)_token$")
_USER = re.compile(r"(?<=://)(?:([^\s/:@]{0,200}):(?!\d+/)(\S{1,500})|([^\s/:@]{1,500}))@")
_PARAMETER = re.compile(r"(?<=[?&;])([\w.-]{1,64})=([^\s&;#'\"]*[^\s&;#'\",:])")
_known: dict[str, str] = {}


def is_secret_name(name: str, holds_text: bool = True) -> bool:
    """Such as password, apiKey or X-Auth-Token, but not max_tokens. Only a password is a number."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    if not holds_text:
        return bool(_PASSWORD.search(words)) and not words.endswith(("pin", "pass"))
    return bool(_PASSWORD.search(words) or _SECRET.search(words)) and not _OF_A_TOKENISER.search(
        words
    )


def remember(secret: str, shown: str = MASK) -> str:
    if len(secret) >= _SHORTEST and not secret.startswith("${env:"):
        _known.setdefault(secret, shown)
    return secret


def in_addresses(text: str, replace: Callable[[str, str], str]) -> str:
    """`replace` gets the name and the value of each password and token in a URL."""

    def user(found: re.Match[str]) -> str:
        name = "" if found[3] else f"{found[1]}:"
        return f"{name}{replace('password', found[2] or found[3])}@"

    def parameter(found: re.Match[str]) -> str:
        is_secret = is_secret_name(found[1]) or found[1].lower() == "key"
        return f"{found[1]}={replace(found[1], found[2])}" if is_secret else found[0]

    return _PARAMETER.sub(parameter, _USER.sub(user, text)) if "://" in text else text


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if secret in text:  # as a whole word, or the password "robot" would garble "robots"
            pattern = rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])"
            text = re.sub(pattern, _known[secret].replace("\\", r"\\"), text)
    return in_addresses(text, lambda _, secret: secret if "${env:" in secret else MASK)
