"""Training many simulations in this process, on the virtual clock."""

import contextlib
import shutil

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.core.protocols import Message
from smoothrl.core.spec import HeadSpec
from smoothrl.fleet.agent_state import AgentState
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.launch.env_pool import EnvPool
from smoothrl.launch.parts import Parts
from smoothrl.launch.roles import Emit, make_inference, make_learner, make_scorer
from smoothrl.robot.commands import CommandState
from smoothrl.robot.job import Job
from smoothrl.serving.run_batcher import RunBatcher
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.spool import Spool

_NAME = "sim"


def launch(job: Job, parts: Parts, emit: Emit) -> None:
    config, run, robots = job.config, job.run, job.config.environment.num_envs
    if config.environment.name.startswith(LIVE_OBJECT) and not callable(parts.env):
        raise InputError("environment.num_envs needs the robot's class, and not an object")
    folder = RunFolder.own(run.path / "spool" / _NAME, config, run.spec())
    spool, commands = Spool(folder), CommandState(config, emit, can_wait=False)
    scorer = make_scorer(job, emit) if job.is_scored else None
    learner, coordinator = make_learner(job, parts, emit), Coordinator(run, commands, emit)
    agent = coordinator.agents[_NAME] = AgentState(_NAME, _NAME, robots, is_paced=True)
    news: list[Message] = []
    is_ready = False

    def take_in() -> None:
        for spooled in spool.pending():
            episode = read_episode(spooled.path, observations=False)
            coordinator.accept(spooled.recordings, spooled.path, spooled.summary, episode)
            spool.remove(spooled)
            agent.held.discard((spooled.recordings, spooled.summary.ticket or 0))

    def between() -> bool:
        nonlocal is_ready
        if not news:
            return False
        for event in news:
            if "spec" in event:
                coordinator.admit(HeadSpec.from_message(event["spec"]))
        news.clear()
        is_ready = True
        take_in()
        if scorer:
            scorer.catch_up(job.recordings())
        commands.check()
        while message := coordinator.for_learner():
            coordinator.from_learner(learner.handle(message))
        pool.assignments.extend(coordinator.grant(agent, agent.held, 2 * robots - len(agent.held)))
        return coordinator.phase == "done"

    def hear(event: Message) -> None:
        if "spec" in event or "digest" in event:
            news.append(event)
        elif "state" not in event:
            emit(event)

    batcher = RunBatcher(make_inference(job, parts, emit))
    pool = EnvPool(Job(config, folder, robot=_NAME, heads=run.path), batcher, hear, can_wait=False)
    try:
        pool.run(parts, between)
    finally:
        batcher.close()
        with contextlib.suppress(SmoothRLError, OSError):  # or else a resume finds them
            if is_ready:
                take_in()
                shutil.rmtree(folder.path)
                folder.path.parent.rmdir()
