"""The built-in algorithms by name, and what a config must be like for an algorithm."""

from smoothrl.algorithms import dqn, ppo, residual, smoothrl
from smoothrl.algorithms.algorithm import Algorithm
from smoothrl.config.schema import Config
from smoothrl.control.head import Head
from smoothrl.core import imports
from smoothrl.core.errors import InputError
from smoothrl.records.spec import HeadSpec

ALGORITHMS = {
    "residual": residual.ALGORITHM,
    "smoothrl": smoothrl.ALGORITHM,
    "ppo": ppo.ALGORITHM,
    "dqn": dqn.ALGORITHM,
}


def find_algorithm(name: str) -> Algorithm:
    """`name` may import code, so it comes from the user's config, never from a head or a peer."""
    if ":" not in name and name not in ALGORITHMS:
        names = ", ".join(ALGORITHMS)
        raise InputError(f"train.algorithm must be {names} or module:attribute, not '{name[:80]}'")
    found: object = ALGORITHMS.get(name) or imports.find(name, "train.algorithm")
    if not isinstance(found, Algorithm):
        fix = "name a smoothrl.Algorithm(head=..., learner=...)"
        raise InputError(f"train.algorithm: {name} is not an algorithm; {fix}")
    head = found.head
    if not (isinstance(head, type) and issubclass(head, Head)):
        raise InputError(f"train.algorithm: the head of {name} must be a subclass of smoothrl.Head")
    if head.correct is Head.correct and head.decide is Head.decide:
        fix = "give it a method correct(self, decision, row, state)"
        raise InputError(f"train.algorithm: {head.__name__} would never act; {fix}")
    return found


def head_type(name: str, spec: HeadSpec) -> type[Head]:
    return find_algorithm(name).head if spec.algorithm else Head


def unread_keys(algorithm: Algorithm) -> tuple[str, ...]:
    """Those that some built-in algorithm reads, and this one does not."""
    special = dict.fromkeys(key for other in ALGORITHMS.values() for key in other.reads or ())
    unread = [f"train.{key}" for key in special if key not in (algorithm.reads or special)]
    if not algorithm.head.takes_candidates:
        unread.append("model.candidates")
    return tuple(unread)


def check_config(config: Config) -> None:
    train = config.train
    name = train.algorithm
    algorithm = find_algorithm(name)
    if algorithm.corrects and not train.warmup_episodes:
        raise InputError(f"train.warmup_episodes must be at least 1 for train.algorithm {name}")
    if train.demos and not (algorithm.uses_demos and train.reward == "success"):
        raise InputError(
            "train.demos needs train.algorithm=residual and train.reward=success, and here "
            f"they are {name} and {train.reward}; set those, or leave it out"
        )
    if algorithm.corrects and (train.init_from or train.anneal):
        raise InputError(
            "train.init_from and train.anneal are for ppo and dqn; use train.start_from and "
            "train.stages"
        )
    if algorithm.corrects and not config.model.path:
        raise InputError(
            "model.path is missing; add it to the config, or learn without a base, with "
            "train.algorithm ppo (Box or Discrete actions) or dqn (Discrete ones)"
        )
    if algorithm.is_on_policy and (config.fleet.follow or train.start_from):
        raise InputError(
            f"{name} learns only from its own recent versions, so it takes neither "
            "train.start_from nor fleet.follow; train.init_from starts from a run's weights"
        )
    is_discrete = config.environment.name == "android" or config.safety.idle_action is not None
    if problem := config.unstated_for_hardware(is_discrete, algorithm.corrects):
        raise InputError(problem)
