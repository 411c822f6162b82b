"""Taking secrets out of text that is on its way to a person, a log or a page.

Two things are hidden: the secrets that this process has been told to `remember`, and those in an
address. No other text is searched for what might be one. config/secrets.py has a config's rule.
"""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from urllib.parse import quote, quote_plus

MASK = "(hidden)"

# Names are compared in snake case, so apiKey is api_key, and X-Auth-Token is x_auth_token.
_PASSWORD_NAMES = [
    "*password*",
    "*passwd*",
    "*passphrase*",
    "*passcode*",
    "pw",
    "pwd",
    "*_pw",
    "*_pwd",
    "user_pass",
    "db_pass",
    "ssh_pass",
]
_TOKEN_NAMES = [
    "*secret*",
    "*credential*",
    "*authorization",
    "auth",
    "bearer",
    "*cookie",
    "*signature",
    "jwt",
    "jwt_*",
    "*_jwt",
    "pass",
    "pin",
    "*token",
    "*tokens",
    "*access_code",
    "*apikey",
    "*api_key",
    "*api_keys",
    "*access_key",
    "*private_key",
    "*license_key",
    "*licence_key",
    "*auth_key",
    "*app_key",
    "*subscription_key",
    "*aes_key",
    "*ssh_key",
    "*openai_key",
    "*wandb_key",
    "*hf_key",
]
# Where a secret is kept, and a language model's tokens.
_ORDINARY_NAMES = [
    "*_file",
    "*_path",
    "*_dir",
    "*_env",
    "*pad_token",
    "*bos_token",
    "*eos_token",
    "*unk_token",
    "*sep_token",
    "*cls_token",
    "*mask_token",
    "*start_token",
    "end_token",
    "*_end_token",
    "*stop_token",
    "*stop_tokens",
    "*image_token",
    "*action_token",
    "*special_tokens",
    "*max_tokens",
    "*new_tokens",
    "*num_tokens",
]

_MIN_SECRET_LENGTH = 4  # a shorter one would match inside ordinary words
_MAX_WORD_LENGTH = 9  # a lower-case secret up to this long may well be an ordinary word too

_ADDRESS = re.compile(r"(?<=://)\S+")
# After "://", either USER:PASSWORD@ or TOKEN@. HOST:PORT/ is neither.
_USER = r"(?:\$\{env:|[^\s/:@]){0,200}(?<!\$\{env)"  # the colon of ${env:NAME} does not end it
_USER_AND_PASSWORD = re.compile(rf"(?<=://)({_USER}:)(?!\d+/)(\S{{1,500}})@")
_LONE_TOKEN = re.compile(r"(?<=://)([^\s/:@]{1,500})@")
# NAME=VALUE. The value is only looked ahead at, since it may itself hold such a pair.
_PAIR = re.compile(r"(?<![\w-])([\w-]{1,64})=(?=([^\s&;#'\"]*[^\s&;#'\",:]))")
_SECRET_PARAMETERS = ("?key=", "&key=", "?sig=", "&sig=")  # too common as names of settings

Replace = Callable[[str, str], str]  # from a secret's name and value to what stands in for it

_known: dict[str, str] = {}  # what to show in place of each secret


def is_secret_name(name: str, holds_text: bool = True) -> bool:
    """Whether a value of this name is a secret. Only a password can be a number."""
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower().strip("_")

    def is_among(patterns: list[str]) -> bool:
        return any(fnmatchcase(snake_case, pattern) for pattern in patterns)

    if is_among(_ORDINARY_NAMES):
        return False
    return is_among(_PASSWORD_NAMES) or (holds_text and is_among(_TOKEN_NAMES))


def remember(secret: str, shown: str = MASK) -> None:
    """Hide it from now on, also where an error message has quoted or escaped it."""
    if len(secret) >= _MIN_SECRET_LENGTH:
        for form in (secret, repr(secret)[1:-1], quote(secret, safe=""), quote_plus(secret)):
            _known.setdefault(form, shown)


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if secret in text:
            text = _without(secret, text)
    text = replace_logins(text, _masked)
    return _ADDRESS.sub(lambda address: replace_pairs(address[0], _masked), text)


def replace_logins(text: str, replace: Replace) -> str:
    """Replace the password of SCHEME://USER:PASSWORD@HOST, and the token of SCHEME://TOKEN@HOST."""
    text = _LONE_TOKEN.sub(lambda found: f"{replace('password', found[1])}@", text)
    return _USER_AND_PASSWORD.sub(lambda found: f"{found[1]}{replace('password', found[2])}@", text)


def replace_pairs(text: str, replace: Replace) -> str:
    """Replace the value of each NAME=VALUE whose name is a secret's."""
    result = ""
    position = 0
    for found in _PAIR.finditer(text):
        name, value = found.groups()
        is_secret = is_secret_name(name) or text.endswith(_SECRET_PARAMETERS, 0, found.end())
        if is_secret and found.start() >= position:
            result += text[position : found.end()] + replace(name, value)
            position = found.end(2)
    return result + text[position:]


def _masked(_: str, secret: str) -> str:
    return secret if "${env:" in secret else MASK


def _without(secret: str, text: str) -> str:
    before = "(?<![A-Za-z0-9])"
    if secret.isalpha() and secret.islower() and len(secret) <= _MAX_WORD_LENGTH:
        # A password such as "robot" is hidden only as a value, or its gaps would give it away.
        before = r"(?<=['\"=:])"
    pattern = rf"{before}{re.escape(secret)}(?![A-Za-z0-9])"
    return re.sub(pattern, lambda _: _known[secret], text)
