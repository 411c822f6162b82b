"""Training many simulations in this process, on the virtual clock."""

import contextlib
import shutil
from dataclasses import replace

from smoothrl.core import events, interrupts, signals
from smoothrl.core.episode import Episode
from smoothrl.core.errors import SmoothRLError
from smoothrl.core.events import Emit
from smoothrl.fleet.agent_state import AgentState
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.launch.env_pool import EnvPool
from smoothrl.launch.objects import make_inference
from smoothrl.launch.roles import make_scorer, make_trainer
from smoothrl.monitoring.controller import RunController
from smoothrl.robot.commands import CommandState
from smoothrl.robot.job import Job
from smoothrl.serving.run_batcher import RunBatcher
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.spool import Spool

_NAME = "sim"


def launch(job: Job, emit: Emit, controller: RunController) -> None:
    config, run, robots = job.config, job.run, job.config.environment.num_envs
    folder = RunFolder.own(run.path / "spool" / _NAME, config, run.spec())
    spool, commands = Spool(folder), CommandState(config, emit, can_wait=False)
    scorer = make_scorer(job, emit) if job.is_scored else None
    learner, coordinator = make_trainer(job, emit), Coordinator(run, commands, emit)
    agent = coordinator.agents[_NAME] = AgentState(_NAME, _NAME, robots, is_paced=True)
    unhandled: list[events.Event] = []
    is_ready = False

    @interrupts.held()
    def take_in() -> None:
        for spooled in spool.pending():
            # It is read only to see how far its version is from the one before.
            episode = Episode(0, 0, spooled.summary.version, 0)
            if spooled.recordings == "train" and episode.version:
                episode = read_episode(spooled.path, observations=False)
            coordinator.accept(spooled.recordings, spooled.path, spooled.summary, episode)
            spool.remove(spooled)
            agent.held.discard((spooled.recordings, spooled.summary.assignment or 0))

    def between() -> bool:
        nonlocal is_ready
        if not unhandled:
            return False
        for event in unhandled:
            if isinstance(event, signals.RobotReady):
                coordinator.admit(event.spec)
        unhandled.clear()
        is_ready = True
        take_in()
        if scorer:
            scorer.catch_up(job.recordings())
        commands.check()
        while message := coordinator.for_learner():
            reply = learner.handle(message)
            coordinator.from_learner(reply["learned"], reply["replay"])
        pool.assignments.extend(coordinator.grant(agent, agent.held, 2 * robots - len(agent.held)))
        return coordinator.phase == "done"

    def on_event(event: events.Event) -> None:
        if isinstance(event, signals.RobotReady | events.EpisodeEnded):
            unhandled.append(event)
        elif not (isinstance(event, events.StateChanged) and event.state == "idle"):
            emit(event)

    def give(command: signals.RunCommand) -> None:
        if command.name == "settings":
            commands.give(command)
        pool.give(command)

    batcher = RunBatcher(make_inference(job.config, job.base, emit))
    own = replace(job, run=folder, robot=_NAME, heads=run.path)
    pool = EnvPool(own, batcher, on_event, can_wait=False)
    controller.connect(give)
    try:
        pool.run(between)
    except KeyboardInterrupt:
        learner.close()
        raise
    finally:
        batcher.close()
        with contextlib.suppress(SmoothRLError, OSError):  # or else a resume finds them
            if is_ready:
                take_in()
                shutil.rmtree(folder.path)
                folder.path.parent.rmdir()
