"""The settings that may change while a run goes on."""

from functools import reduce
from operator import getitem

from smoothrl.config import settings
from smoothrl.config.schema import Config
from smoothrl.config.schema.operation import LIVE_MONITOR_KEYS
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.perception.observation import flatten

_ALWAYS = (
    *LIVE_MONITOR_KEYS,
    "release.rollback_drop",
)
_IN_TRAINING = (
    "train.lr",
    "train.critic_lr",
    "train.batch_size",
    "train.updates_per_episode",
    "train.anchor_weight",
    "train.clone_weight",
    "train.steadiness",
    "train.stages",
    "train.entropy_weight",
    "train.noise",
    "train.smoothness",
    "logging.save_interval_sec",
    "release.every",
    "release.note",
    "release.canary_share",
    "release.canary_episodes",
    "release.hold_episodes",
)


def apply(config: Config, wanted: settings.Settings, learns: bool) -> tuple[Config, Message]:
    """All of the changes or none. Keys may be nested or dotted."""
    flat = flatten(settings.plain(wanted, "the request"))
    before = config.to_message()
    if not flat:
        raise InputError('name a setting and its value, such as {"train.lr": 0.0001}')
    after = before
    for key, value in flat.items():
        for name in reversed(key.split(".", settings.MAX_DEPTH)):
            value = {name: value}
        after = settings.merge(after, value)
    changed_config = settings.validate(after)
    allowed = _IN_TRAINING + _ALWAYS if learns else _ALWAYS
    after = changed_config.to_message()
    changed = {}
    for key in flat:
        if not any(f"{key}.".startswith(f"{name}.") for name in allowed):
            raise InputError(f"{key} cannot change in this run; these can: {', '.join(allowed)}")
        old = reduce(getitem, key.split("."), before)
        new = reduce(getitem, key.split("."), after)
        if old != new:
            changed[key] = {"from": old, "to": new}
    return changed_config, changed


def listed(changed: Message) -> str:
    return ", ".join(f"{key} from {pair['from']} to {pair['to']}" for key, pair in changed.items())
