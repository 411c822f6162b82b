"""Training many simulations in this process, on the virtual clock."""

import contextlib
import shutil

from smoothrl.core import interrupts
from smoothrl.core.errors import SmoothRLError
from smoothrl.core.timing import VirtualClock
from smoothrl.fleet.agent_state import AgentState
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.launch.objects import make_inference
from smoothrl.launch.roles import answering, make_scorer, make_trainer
from smoothrl.launch.sim.env_pool import make_pool
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events, signals
from smoothrl.records.episode import Episode
from smoothrl.records.events import Emit
from smoothrl.run.commands import CommandState
from smoothrl.run.job import FleetWork, Training
from smoothrl.serving.run_batcher import RunBatcher
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.spool import Spool
from smoothrl.transport.inline import InlineChannel

_NAME = "sim"


def launch(job: Training, emit: Emit, controller: RunController) -> None:
    fleet = _LocalFleet(job, emit)
    controller.connect(fleet.give)
    fleet.run()


class _LocalFleet:
    """A fleet of one agent, whose episodes reach the coordinator without a network."""

    def __init__(self, job: Training, emit: Emit) -> None:
        config = job.config
        run = job.run
        self._job = job
        self._emit = emit
        self._folder = RunFolder.own(run.path / "spool" / _NAME, config, run.spec())
        self._spool = Spool(self._folder)
        self._commands = CommandState(config, emit, can_wait=False)
        self._scorer = make_scorer(job, emit) if job.is_scored else None
        self._trainer = make_trainer(job, emit)
        learner = InlineChannel(answering(self._trainer), VirtualClock())
        self._coordinator = Coordinator(run, learner, self._commands, emit)
        self._agent = AgentState(_NAME, _NAME, config.environment.num_envs, is_paced=True)
        self._coordinator.agents[_NAME] = self._agent
        self._unhandled: list[events.Event] = []
        self._is_admitted = False
        self._batcher = RunBatcher(make_inference(config, job.base, emit, self._agent.robots))
        work = FleetWork(
            config=config,
            run=self._folder,
            accepts_changes=job.accepts_changes,
            env=job.env,
            name=_NAME,
            heads=str(run.path),
            learner_folder=str(run.path),
        )
        self._pool = make_pool(work, self._batcher, self._on_event, can_wait=False)

    def run(self) -> None:
        try:
            self._pool.run(self._between_turns)
        except KeyboardInterrupt:
            self._trainer.close()
            raise
        finally:
            self._batcher.close()
            if self._is_admitted:
                with contextlib.suppress(SmoothRLError, OSError):  # or else a resume finds them
                    self._take_in()
                    shutil.rmtree(self._folder.path)
                    self._folder.path.parent.rmdir()

    def give(self, command: signals.RunCommand) -> None:
        if command.name == "settings":
            self._commands.give(command)
        self._pool.give(command)

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, signals.RobotReady | events.EpisodeEnded):
            self._unhandled.append(event)
        elif not (isinstance(event, events.StateChanged) and event.state == "idle"):
            self._emit(event)

    def _between_turns(self) -> bool:
        """Learn from the episodes that have ended, and give out more. Says if the run is over."""
        if not self._unhandled:
            return False
        for event in self._unhandled:
            if isinstance(event, signals.RobotReady):
                self._coordinator.admit(event.spec)
                self._is_admitted = True
        self._unhandled.clear()
        self._take_in()
        if self._scorer:
            self._scorer.catch_up(self._job.recordings())
        self._commands.check()
        goes_on = self._coordinator.advance()
        agent = self._agent
        wanted = 2 * agent.robots - len(agent.held)
        self._pool.assignments.extend(self._coordinator.grant(agent, agent.held, wanted))
        return not goes_on

    @interrupts.held()
    def _take_in(self) -> None:
        for spooled in self._spool.pending():
            # It is read only to see how far its version is from the one before.
            episode = Episode(0, 0, spooled.summary.version, 0)
            if spooled.recordings == "train" and episode.version:
                episode = read_episode(spooled.path, observations=False)
            self._coordinator.accept(spooled.recordings, spooled.path, spooled.summary, episode)
            self._spool.remove(spooled)
            self._agent.held.discard((spooled.recordings, spooled.summary.assignment or 0))
