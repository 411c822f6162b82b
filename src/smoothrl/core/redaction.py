"""Taking secrets out of text that is on its way to a person, a log or a page."""

import re
from collections.abc import Callable
from urllib.parse import quote, quote_plus

MASK = "(hidden)"

_SHORTEST = 4  # a shorter one would match inside ordinary words
_PASSWORD = re.compile(r"pass(word|wd|phrase|code)|(^|_)pwd?$|^(pass|pin)$|(user|db|ssh)_pass$")
_SERVICES = "api|access|secret|private|licen[cs]e|auth|app|subscription|aes|ssh|openai|wandb|hf"
_SECRET = re.compile(
    rf"(^|_)(secrets?|credentials?|jwt)(_|$)|(^|_)(authorization|bearer|cookie|signature"
    rf"|({_SERVICES})_?keys?|(api|access|auth)?tokens?|access_code)$|^auth$"
)
_ORDINARY = re.compile(
    r"(pad|[eb]os|unk|sep|cls|mask|stop|start|end|image|action|max|new|num)_tokens?$"
    r"|_(file|path|dir|env)$"
)
_USER = re.compile(r"(?<=://)(?:([^\s/:@]{0,200}):(?!\d+/)(\S{1,500})|([^\s/:@]{1,500}))@")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]{1,64})(=|:(?![\s/]))(?=([^\s&;#'\"]*[^\s&;#'\",:]))")
_BEARER = re.compile(r"(?<=\bBearer )(?!TOKEN\b)[^\s'\"]+")
_known: dict[str, str] = {}


def is_secret_name(name: str, holds_text: bool = True) -> bool:
    """Such as password, apiKey or X-Auth-Token, but not max_tokens. Only a password is a number."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    if _ORDINARY.search(words) or (words in ("pin", "pass") and not holds_text):
        return False
    return bool(_PASSWORD.search(words) or (holds_text and _SECRET.search(words)))


def remember(secret: str, shown: str = MASK) -> str:
    if len(secret) >= _SHORTEST and not secret.startswith("${env:"):
        for form in (secret, repr(secret)[1:-1], quote(secret, safe=""), quote_plus(secret)):
            _known.setdefault(form, shown)
    return secret


def in_text(text: str, replace: Callable[[str, str], str]) -> str:
    """`replace` gets the name and the value of each password and token that the text spells out."""

    def user(found: re.Match[str]) -> str:
        name = "" if found[3] else f"{found[1]}:"
        return f"{name}{replace('password', found[2] or found[3])}@"

    text = _BEARER.sub(lambda found: replace("token", found[0]), _USER.sub(user, text))
    kept, position = [], 0
    for found in _ASSIGNMENT.finditer(text):
        is_parameter = found[1] in ("key", "sig") and text[found.start() - 1] in "?&"
        # A colon is also that of module:callable, so it counts only in a mistyped KEY=VALUE.
        is_value = found[2] == "=" or text.endswith("kwargs.", 0, found.start())
        if found.start() >= position and is_value and (is_parameter or is_secret_name(found[1])):
            kept += [text[position : found.end()], replace(found[1], found[3])]
            position = found.end(3)
    return "".join([*kept, text[position:]])


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if secret in text:
            # A password such as "robot" is hidden only as a value, or its gaps would give it away.
            is_word = secret.isalpha() and secret.islower() and len(secret) < 10
            before = r"(?<=['\"=:])" if is_word else "(?<![A-Za-z0-9])"
            pattern = rf"{before}{re.escape(secret)}(?![A-Za-z0-9])"
            text = re.sub(pattern, _known[secret].replace("\\", r"\\"), text)
    return in_text(text, lambda _, secret: secret if "${env:" in secret else MASK)
