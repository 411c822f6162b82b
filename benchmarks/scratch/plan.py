"""PPO and DQN on Gymnasium's tasks, and on the built-in tasks that have no arm."""

from collections.abc import Iterator

from benchmarks.harness.experiment import Call, Experiment

BESIDE_PEER = (
    ("CartPole-v1", "ppo"),
    ("CartPole-v1", "dqn"),
    ("Pendulum-v1", "ppo"),
    ("LunarLander-v3", "ppo"),
    ("LunarLander-v3", "dqn"),
)
ALONE = (
    ("Acrobot-v1", "ppo"),
    ("Acrobot-v1", "dqn"),
    ("FrozenLake-v1", "ppo"),
    ("FrozenLake-v1", "dqn"),
    ("MountainCar-v0", "ppo"),
    ("MountainCar-v0", "dqn"),
    ("MountainCarContinuous-v0", "ppo"),
    ("InvertedPendulum-v5", "ppo"),
    ("Taxi-v4", "dqn"),
)
THRESHOLDS = {  # of the mean return
    "CartPole-v1": 475,
    "Pendulum-v1": -200,
    "Acrobot-v1": -100,
    "MountainCar-v0": -130,
    "MountainCarContinuous-v0": 90,
    "FrozenLake-v1": 0.6,
    "LunarLander-v3": 200,
    "InvertedPendulum-v5": 950,
    "Taxi-v4": 0,
}


def experiments() -> Iterator[Experiment]:
    for task, algorithm in BESIDE_PEER:
        call = Call("scratch.thresholds:beside_peer", (task, algorithm))
        yield Experiment(f"{algorithm} {task}", call)
    for task, algorithm in ALONE:
        yield Experiment(f"{algorithm} {task}", Call("scratch.thresholds:alone", (task, algorithm)))
    yield Experiment("cartpole", Call("scratch.beyond_arms:cartpole"), is_timed=True)
    for task in ("phone", "quadruped", "sorter"):
        yield Experiment(task, Call(f"scratch.beyond_arms:{task}"))
