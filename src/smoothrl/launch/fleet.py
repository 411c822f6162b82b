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
from smoothrl.fleet.protocol import PROTOCOL, ROUTE, Broadcast, StreamEntry
from smoothrl.fleet.redis_stream import open_stream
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
from smoothrl.transport.redis import RedisChannel

Spawn = Callable[[str, Job], RoleProcess]

_POLL_SEC = 0.01  # for the roles' messages, which do not notify the server's guard
_LOOK_SEC = 0.1  # between looks at what has changed, since each reads the registry
_HEARTBEAT_SEC = 1.0  # between broadcasts while nothing changes, so that agents know it is there
_PARTING_SEC = 10.0  # for the agents to stop, and deliver their last episodes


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
    if config.environment.name.startswith(LIVE_OBJECT) or config.model.path.startswith(LIVE_OBJECT):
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
    routes = {ROUTE: make_route(server)}
    with listening(job, controller, emit, afterwards, routes), contextlib.ExitStack() as stack:
        url = (controller.url or "").replace("http", "ws", 1)
        spawn: Spawn = partial(RoleProcess, peers={}, controller=controller)
        workers_url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        if ray:
            from smoothrl.launch.ray.cluster import Cluster

            cluster = stack.enter_context(Cluster(ray, job, emit))
            spawn = cluster.spawn
            workers_url = cluster.reach(url) or workers_url
        stream = _read_redis(job, server, stack) if job.config.fleet.redis_url else None
        stack.callback(_tidy, job.run.path)

        roles = _FleetRoles(job, emit, controller, server, learner, spawn, stack)
        roles.start(workers_url)
        stack.callback(roles.shut_down)
        controller.connect(server.command)
        _tell_how_to_join(job, url, emit)
        roles.work()
        if stream and not job.config.fleet.follow:  # for the learners that follow this run
            with contextlib.suppress(ChannelClosed):
                stream.send(StreamEntry(PROTOCOL).to_message())


def _read_redis(job: Training, server: FleetServer, stack: contextlib.ExitStack) -> RedisChannel:
    """In a thread, until the stack unwinds."""
    fleet = job.config.fleet
    stream = open_stream(fleet, fleet.follow or job.run.id)
    try:
        stream.check()
    except ChannelClosed as error:
        raise InputError(f"fleet.redis_url: {error}; start Redis first") from None
    over = threading.Event()
    threading.Thread(target=server.receiver.follow, args=(stream, over), daemon=True).start()
    stack.callback(over.set)
    return stream


def _tell_how_to_join(job: Training, url: str, emit: Emit) -> None:
    fleet = job.config.fleet
    if fleet.follow:
        emit(events.Notice(f"following {fleet.follow} at {fleet.redis_url}"))
        return
    if fleet.redis_url:
        emit(events.Notice(f"another learner can read this fleet with fleet.follow={job.run.id}"))
    if not job.config.async_.rollout_workers:
        emit(events.Prompt(f"waiting for robots: smoothrl agent --config FILE --learner {url}"))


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
        spawn: Spawn,
        stack: contextlib.ExitStack,
    ) -> None:
        self._job = job
        self._emit = emit
        self._controller = controller
        self._server = server
        self._learner = learner
        self._spawn = spawn
        self._stack = stack
        self._supervisors: dict[str, Supervisor] = {}  # of all roles, by name
        self._workers: dict[str, Supervisor] = {}
        self._replica_urls: list[str | None] = []  # None while that one is starting
        self._told_urls: dict[str, tuple[RoleProcess, list[str | None]]] = {}  # by worker
        self._broadcast: Broadcast | None = None
        self._looked_at = 0.0
        self._announced_at = 0.0

    def start(self, url: str) -> None:
        job = self._job
        self._learner.supervisor = self._add("learner", "learner", job, self._from_learner)
        if job.is_scored:
            self._add("reward", "reward", job, self._emit).wait_for(signals.Loaded)
        if job.config.async_.rollout_workers:
            replica_key = secrets.token_hex(16)
            self._start_replicas(replica_key)
            self._start_workers(url, replica_key)

    def work(self) -> None:
        server = self._server
        while True:
            for supervisor in self._supervisors.values():
                supervisor.poll()
            self._send_replica_urls()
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
        server = self._server
        until = time.monotonic() + _PARTING_SEC
        will_resume = self._job.auto_resume and interrupts.is_terminated()
        server.is_over = not will_resume
        with interrupts.held(), tidying(self._supervisors["learner"]):
            if will_resume:
                for worker in self._workers.values():
                    if worker.role:
                        worker.role.terminate()
            with server.guard:
                while self._awaits_robots() and time.monotonic() < until:
                    server.announce(server.broadcast())
                    server.guard.wait(0.5)
        for supervisor in self._supervisors.values():
            supervisor.hang_up()

    def _awaits_robots(self) -> bool:
        if self._server.is_over:
            return not self._server.is_empty
        agents = self._server.coordinator.agents.values()
        return any(agent.is_connected and agent.name in self._workers for agent in agents)

    def _start_replicas(self, key: str) -> None:
        config = self._job.config
        replica = ReplicaJob(config=config, run=self._job.run, key=key)
        for number in range(config.async_.inference_workers):
            self._replica_urls.append(None)
            on_event = partial(self._from_replica, number)
            self._add(f"inference-{number}", "inference", replica, on_event)

    def _start_workers(self, url: str, replica_key: str) -> None:
        config = self._job.config
        certificate = config.control.tls_cert
        for number in range(config.async_.rollout_workers):
            work = WorkerJob(
                config=config,
                run=self._job.run,
                accepts_changes=self._job.accepts_changes,
                name=f"worker-{number}",
                number=number,
                url=url,
                token=access.token(),
                certificate=Path(certificate).read_text() if certificate else None,
                replica_key=replica_key,
            )
            self._workers[work.name] = self._add(work.name, "worker", work, self._emit)

    def _add(self, name: str, role: str, job: Job, on_event: Emit) -> Supervisor:
        supervisor = Supervisor(name, job, partial(self._spawn, role), on_event, self._controller)
        self._supervisors[name] = supervisor
        self._stack.callback(supervisor.end)
        return supervisor

    def _check_learner(self) -> None:
        """Robots in real time train on without a learner, and simulations would wait for ever."""
        failure = self._supervisors["learner"].failure
        coordinator = self._server.coordinator
        if failure is None or coordinator.phase == "done":
            return
        is_live = not all(agent.is_paced for agent in coordinator.agents.values())
        can_go_on = coordinator.phase == "train" and is_live and not self._workers
        if not can_go_on:
            raise failure from failure.__cause__

    def _from_learner(self, event: events.Event) -> None:
        if isinstance(event, signals.LearnerReply):
            self._learner.replies.append(event)
            self._looked_at = 0.0  # so that the agents hear of a new head at once
        else:
            self._emit(event)

    def _from_replica(self, number: int, event: events.Event) -> None:
        if isinstance(event, signals.Listening):
            self._replica_urls[number] = event.url
        elif isinstance(event, signals.RoleChanged):
            self._replica_urls[number] = None
        self._emit(event)

    def _send_replica_urls(self) -> None:
        """The workers start once every replica is there, so that each gets its own."""
        urls = list(self._replica_urls)
        if not self._told_urls and not all(urls):
            return
        for name, worker in self._workers.items():
            if worker.role and self._told_urls.get(name) != (worker.role, urls):
                self._told_urls[name] = worker.role, urls
                worker.role.channel.emit(signals.ReplicasChanged(urls))

    def _obey(self) -> None:
        """The run's own state: it is running for as long as any robot is."""
        commands = self._server.commands
        coordinator = self._server.coordinator
        commands.poll_latch()  # it reaches the robots with the broadcast
        try:
            commands.check()
        except Halt:
            commands.halted()
        states = [agent.state for agent in coordinator.agents.values() if agent.is_connected]
        is_moving = "running" in states or "pausing" in states
        may_move = coordinator.phase != "starting" and not commands.must_rest
        commands.enter("running" if is_moving or may_move else "resting")

    def _announce(self) -> None:
        now = time.monotonic()
        if now - self._looked_at < _LOOK_SEC:
            return
        self._looked_at = now
        broadcast = self._server.broadcast()
        if broadcast != self._broadcast or now - self._announced_at >= _HEARTBEAT_SEC:
            self._broadcast = broadcast
            self._announced_at = now
            self._server.announce(broadcast)


def _tidy(run: Path) -> None:
    """A worker's folder stays only while it holds an episode, for a resume to deliver."""
    for folder in run.glob("spool/*"):
        if not any(folder.glob("recordings/*/*")):
            shutil.rmtree(folder, ignore_errors=True)
    for name in ("spool", "incoming"):
        with contextlib.suppress(OSError):
            (run / name).rmdir()
