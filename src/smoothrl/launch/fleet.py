"""The learner's side of a fleet: the fleet server, the learner, and any workers that it starts."""

import contextlib
import secrets
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from smoothrl.config.schema import Config
from smoothrl.core import interrupts
from smoothrl.core.errors import ChannelClosed, Halt, InputError
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.core.protocols import Message
from smoothrl.fleet.protocol import ROUTE
from smoothrl.fleet.server.receiver import open_stream
from smoothrl.fleet.server.route import make_route
from smoothrl.fleet.server.server import FleetServer
from smoothrl.launch.listening import listening
from smoothrl.launch.processes.role_process import RoleProcess
from smoothrl.launch.processes.supervisor import Supervisor, tidying
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events, signals
from smoothrl.records.events import Emit
from smoothrl.run.job import Job, ReplicaJob, Training, WorkerJob
from smoothrl.transport import access

Spawn = Callable[[str, Job], RoleProcess]

_POLL_SEC = 0.01
_BROADCAST_SEC = (0.1, 1.0)  # between looks at what has changed, and between heartbeats
_PARTING_SEC = 10.0


def check(config: Config) -> None:
    if config.async_.rollout_workers == 0:
        return
    if config.fleet.follow:
        raise InputError(
            "a learner that follows another has no robots; set async.rollout_workers=0"
        )
    has_person = config.intervention.is_device or config.control.operator
    if not config.environment.sim or has_person or config.safety.estop_input:
        raise InputError(
            "workers are for simulations that need no person; set async.rollout_workers=0, and "
            "start 'smoothrl agent' at the robot"
        )
    if any(n.startswith(LIVE_OBJECT) for n in (config.environment.name, config.model.path)):
        raise InputError(
            "workers build their own robot and base; pass classes from a module, and not objects"
        )


def launch(
    job: Training,
    emit: Emit,
    controller: RunController,
    afterwards: contextlib.ExitStack,
    ray: str | None,
) -> None:
    learner = _LearnerChannel()
    server = FleetServer(job.config, job.run, learner, emit)
    controller.robots = server.robots
    with listening(job, controller, emit, afterwards, {ROUTE: make_route(server)}):
        _run(job, emit, controller, server, learner, ray)


def _run(
    job: Training,
    emit: Emit,
    controller: RunController,
    server: FleetServer,
    learner: "_LearnerChannel",
    ray: str | None,
) -> None:
    fleet, url = job.config.fleet, (controller.url or "").replace("http", "ws", 1)
    with contextlib.ExitStack() as stack:
        spawn: Spawn = lambda name, job: RoleProcess(name, job, {}, controller)  # noqa: E731
        inside = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        if ray:
            from smoothrl.launch.ray.cluster import Cluster

            cluster = stack.enter_context(Cluster(ray, job, emit))
            spawn, inside = cluster.spawn, cluster.reach(url) or inside
        if fleet.redis_url:
            stream, over = open_stream(fleet, fleet.follow or job.run.id), threading.Event()
            try:
                stream.check()
            except ChannelClosed as error:
                raise InputError(f"fleet.redis_url: {error}; start Redis first") from None
            stack.callback(over.set)
            follow = partial(server.receiver.follow, stream, over)
            threading.Thread(target=follow, daemon=True).start()
        stack.callback(_tidy, job.run.path)
        roles = _FleetRoles(job, emit, controller, server, learner, stack)
        roles.start(spawn, inside)
        stack.callback(roles.shut_down)
        controller.connect(server.command)
        if fleet.follow:
            emit(events.Notice(f"following {fleet.follow} at {fleet.redis_url}"))
        elif fleet.redis_url:
            text = f"another learner can read this fleet with fleet.follow={job.run.id}"
            emit(events.Notice(text))
        if not (job.config.async_.rollout_workers or fleet.follow):
            emit(events.Prompt(f"waiting for robots: smoothrl agent --config FILE --learner {url}"))
        roles.work()
        if fleet.redis_url and not fleet.follow:
            with contextlib.suppress(ChannelClosed):
                stream.send({"done": True})


class _LearnerChannel:
    """The schedule driver's channel to a learner whose messages its supervisor receives."""

    def __init__(self) -> None:
        self.supervisor: Supervisor | None = None
        self.replies: deque[signals.LearnerReply] = deque()
        self._role: RoleProcess | None = None

    @property
    def is_up(self) -> bool:
        return self._role is not None and self._role is self._newest()

    def renew(self) -> bool:
        self._role = self._newest()
        self.replies.clear()
        return self._role is not None

    def send(self, message: Message) -> None:
        assert self._role
        self._role.channel.send(message)

    def receive(self, until_ns: int | None = None) -> Message | None:
        return signals.pack(self.replies.popleft()) if self.replies else None

    def _newest(self) -> RoleProcess | None:
        return self.supervisor.role if self.supervisor else None


class _FleetRoles:
    """The processes that a fleet's launcher supervises."""

    def __init__(
        self,
        job: Training,
        emit: Emit,
        controller: RunController,
        server: FleetServer,
        learner: _LearnerChannel,
        stack: contextlib.ExitStack,
    ) -> None:
        self._learner = learner
        self._job, self._emit, self._stack = job, emit, stack
        self._controller, self._server = controller, server
        self._supervisors: dict[str, Supervisor] = {}
        self._replicas: list[str | None] = []
        self._sent: dict[str, tuple[RoleProcess, list[str | None]]] = {}
        self._broadcast: Message = {}
        self._looked_at = self._announced_at = 0.0

    def start(self, spawn: Spawn, url: str) -> None:
        job, config = self._job, self._job.config
        self._learner.supervisor = self._add(
            "learner", job, partial(spawn, "learner"), self._from_learner
        )
        if job.is_scored:
            self._add("reward", job, partial(spawn, "reward"), self._emit).wait_for(signals.Loaded)
        workers = config.async_.rollout_workers
        self._replicas = [None for _ in range(config.async_.inference_workers if workers else 0)]
        replica = ReplicaJob(config=config, run=job.run, key=secrets.token_hex(16))
        for i in range(len(self._replicas)):
            on_event = partial(self._from_replica, i)
            self._add(f"inference-{i}", replica, partial(spawn, "inference"), on_event)
        certificate = config.control.tls_cert
        for i in range(workers):
            work = WorkerJob(
                config=config,
                run=job.run,
                accepts_changes=job.accepts_changes,
                name=f"worker-{i}",
                number=i,
                url=url,
                token=access.token(),
                certificate=Path(certificate).read_text() if certificate else None,
                replica_key=replica.key,
            )
            self._add(work.name, work, partial(spawn, "worker"), self._emit)

    def work(self) -> None:
        server = self._server
        while True:
            for supervisor in self._supervisors.values():
                supervisor.poll()
            self._send_replicas()
            with server.guard:
                self._obey()
                self._check_learner()
                if not server.coordinator.advance():
                    break
                self._announce()
                server.guard.wait(_POLL_SEC)
        if self._job.is_scored:
            self._supervisors["reward"].wait_for(signals.CaughtUp, ask=True)

    def shut_down(self) -> None:
        """Tell the robots that the run is over, and take what they still have.

        A run that a scheduler starts again is not over, so its agents stay, and reconnect then.
        """
        server, until = self._server, time.monotonic() + _PARTING_SEC
        server.is_over = not (self._job.auto_resume and interrupts.is_terminated())
        workers = {name: s for name, s in self._supervisors.items() if name.startswith("worker")}

        def has_robots() -> bool:
            if server.is_over:
                return not server.is_empty
            agents = server.coordinator.agents.values()
            return any(agent.is_connected and agent.name in workers for agent in agents)

        with interrupts.held(), tidying(self._supervisors["learner"]):
            for supervisor in () if server.is_over else workers.values():
                if supervisor.role:
                    supervisor.role.terminate()
            with server.guard:
                while has_robots() and time.monotonic() < until:
                    server.announce(server.broadcast())
                    server.guard.wait(0.5)
        for supervisor in self._supervisors.values():
            supervisor.hang_up()

    def _add(
        self, name: str, job: Job, spawn: Callable[[Job], RoleProcess], on_event: Emit
    ) -> Supervisor:
        supervisor = self._supervisors[name] = Supervisor(
            name, job, spawn, on_event, self._controller
        )
        self._stack.callback(supervisor.end)
        return supervisor

    def _check_learner(self) -> None:
        """Robots in real time train on without a learner, and simulations would wait for ever."""
        failure, coordinator = self._supervisors["learner"].failure, self._server.coordinator
        is_live = not all(agent.is_paced for agent in coordinator.agents.values())
        can_go_on = coordinator.phase == "train" and is_live and not self._replicas
        if failure and not can_go_on:
            raise failure from failure.__cause__

    def _from_learner(self, event: events.Event) -> None:
        if isinstance(event, signals.LearnerReply):
            self._learner.replies.append(event)
            self._looked_at = 0.0  # so that the agents hear of a new head at once
        else:
            self._emit(event)

    def _from_replica(self, number: int, event: events.Event) -> None:
        if isinstance(event, signals.Listening | signals.RoleChanged):
            self._replicas[number] = event.url if isinstance(event, signals.Listening) else None
        self._emit(event)

    def _send_replicas(self) -> None:
        """They start once every replica is there, so that each gets its own."""
        if not (self._sent or all(self._replicas)):
            return
        for name, supervisor in self._supervisors.items():
            role, urls = supervisor.role, list(self._replicas)
            if name.startswith("worker") and role and self._sent.get(name) != (role, urls):
                self._sent[name] = role, urls
                role.channel.emit(signals.ReplicasChanged(urls))

    def _obey(self) -> None:
        commands, agents = self._server.commands, self._server.coordinator.agents.values()
        commands.poll_latch()  # it reaches the robots with the broadcast
        try:
            commands.check()
        except Halt:
            commands.halted()
        states = {agent.report["state"] for agent in agents if agent.is_connected}
        is_moving = bool(states & {"running", "pausing"})
        is_started = self._server.coordinator.phase != "starting"
        is_running = is_moving or (is_started and not commands.must_rest)
        commands.enter("running" if is_running else "resting")

    def _announce(self) -> None:
        now = time.monotonic()
        if now - self._looked_at < _BROADCAST_SEC[0]:
            return
        self._looked_at, broadcast = now, self._server.broadcast()
        if broadcast != self._broadcast or now - self._announced_at >= _BROADCAST_SEC[1]:
            self._broadcast, self._announced_at = broadcast, now
            self._server.announce(broadcast)


def _tidy(run: Path) -> None:
    """A worker's folder stays only while it holds an episode, for a resume to deliver."""
    for folder in run.glob("spool/*"):
        if not any(folder.glob("recordings/*/*")):
            shutil.rmtree(folder, ignore_errors=True)
    for name in ("spool", "incoming"):
        with contextlib.suppress(OSError):
            (run / name).rmdir()
