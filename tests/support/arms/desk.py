"""The real loop and the way home, around a stand-in follower."""

from dataclasses import replace

import numpy as np
from arms.pair import SETTINGS, Reaching

from helpers import Bench
from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.config.settings import merge
from smoothrl.robot.between.home_pose import home_pose
from smoothrl.robot.between.interval import Interval

HOME = [-20, 30, 5]


class Desk:
    """A follower at the end of an episode, on a clock that takes no time."""

    def __init__(self, home=HOME, env=None, base=None, cube=0, **sections):
        env = env or LeRobotEnv("arms.pair:Follower")
        settings = merge(merge(SETTINGS, {"environment": {"home": home}}), sections)
        self.bench = Bench(env, base or Reaching(), **settings)
        if hasattr(env, "robot"):
            self.bench.head = ChunkHead(replace(self.bench.spec, state_size=3))
        self.commands = self.bench.commands
        self.commands._can_wait = True
        self.driver = self.bench.loop._driver
        self.arm = getattr(env, "robot", env)
        self.arm.cube = cube
        space = self.bench.loop.safety_filter.space
        self.home = home_pose(self.bench.config, self.driver, space)
        self.interval = Interval(
            self.home, self.bench.loop.mover, self.driver, self.commands, print
        )

    def after_an_episode(self):
        self.interval.go_home(is_ready=True)
        self.interval.episode_begins()
        self.bench.play(for_learning=False)
        self.driver.safe_stop()
        self.arm.sent.clear()
        return self

    def way_home(self):
        self.interval.go_home()
        return np.array(self.arm.sent)
