"""Placing role processes on a Ray cluster.

An actor starts the role as a process of its own, and passes the bytes of its launcher's channel on.
Observations, chunks, episodes and heads never go through Ray.
"""

import contextlib
import fcntl
import logging
import math
import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from smoothrl.core.errors import InputError, describe
from smoothrl.core.imports import optional
from smoothrl.launch.processes.realtime import thread_caps
from smoothrl.launch.processes.role_process import RoleProcess, exit_cause, start_child
from smoothrl.launch.processes.services import NODE_VARIABLE
from smoothrl.launch.ray import gpus
from smoothrl.records import events
from smoothrl.records.events import Emit
from smoothrl.run.job import Job, job_record
from smoothrl.storage.files import try_lock
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport import access

_CPU = 0.25  # by default, so that a small cluster can hold every role
_PLACING_SEC = 30.0  # without room for a role, after which the user is told
_KILLING_SEC = 10.0  # for Ray to report that an actor has died
_AT_THE_FOLDER = ("learner", "reward")  # the roles that read the recordings from the disk
# Otherwise Ray's worker kills its children as it exits, and a learner would have no time to save.
SPARES_CHILDREN = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}  # Ray shows every GPU to a process that has reserved none


def connect(address: str) -> Any:
    """`local` starts a cluster of one node, on loopback."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # its switch for loopback, anywhere
    ray = optional("ray", "--ray", "ray")
    if address not in ("local", "auto"):
        _check_reachable(address)
    own: dict[str, Any] = {}
    if address == "local":
        own = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except Exception as error:
        raise InputError(f"--ray: cannot join {address}: {describe(error)[:300]}") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
    return ray


def _check_reachable(address: str) -> None:
    """Ray itself would try for many minutes."""
    parts = urlsplit(f"//{address}")
    try:
        socket.create_connection((parts.hostname, parts.port or 0), 5).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"--ray: cannot reach {address} ({error}); give the head node's HOST:PORT"
        ) from None


def nodes_with(ray: Any, run: RunFolder) -> list[Any]:
    """Those that see this very folder, at its path."""
    look = ray.remote(num_cpus=0)(_run_id_at)
    nodes = [node for node in ray.nodes() if node["Alive"]]
    path = str(run.path.resolve())
    found = ray.get([look.options(scheduling_strategy=_on(ray, n)).remote(path) for n in nodes])
    return [node for node, run_id in zip(nodes, found, strict=True) if run_id == run.id]


def options_for(resources: dict[str, float]) -> dict[str, Any]:
    """Ray takes three resources by name, and all others in a map."""
    others = dict(resources)
    return {
        "num_cpus": others.pop("CPU", 0),
        "num_gpus": others.pop("GPU", 0),
        "memory": others.pop("memory", None),
        "resources": others,
    }


class Cluster:
    """A run's connection to Ray. Entering it checks that there is room for every role."""

    def __init__(self, address: str, job: Job, emit: Emit) -> None:
        self._ray = connect(address)
        self._job = job
        self._emit = emit
        self._host = self._ray.remote(max_concurrency=3, runtime_env=SPARES_CHILDREN)(RoleActor)
        self._needs = {role: {"CPU": _CPU, **stated} for role, stated in job.config.fleet.resources}
        workers = job.config.async_.rollout_workers
        self._counts = {
            "learner": 1,
            "worker": workers,
            "reward": 1 if job.is_scored else 0,
            "inference": job.config.async_.inference_workers if workers else 0,
        }
        self._nodes = [node for node in self._ray.nodes() if node["Alive"]]
        self._is_spread = not all(_is_here(node["NodeManagerAddress"]) for node in self._nodes)

    def __enter__(self) -> "Cluster":
        try:
            self._reserve_gpus()
            self._check_room()
        except BaseException:
            self._ray.shutdown()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._ray.shutdown()

    def reach(self, url: str) -> str | None:
        """The fleet server's address for workers on other machines. None if there are no others."""
        if not (self._is_spread and self._job.config.async_.rollout_workers):
            return None
        parts = urlsplit(url)
        if access.is_loopback(parts.hostname or ""):
            raise InputError(
                "the cluster has other machines, whose workers must reach the learner; set "
                "control.host to this machine's address on the cluster's network"
            )
        if parts.hostname in ("0.0.0.0", "::"):
            return f"{parts.scheme}://{self._ray.util.get_node_ip_address()}:{parts.port}"
        return url

    def spawn(self, name: str, job: Job) -> RoleProcess:
        strategy: Any = "SPREAD"
        if name in _AT_THE_FOLDER:
            strategy = _on(self._ray, self._node_for(name))
        options = options_for(self._needs[name]) | {"scheduling_strategy": strategy}
        actor = self._host.options(**options).remote()
        reserved = self._needs[name].get("GPU", 0)
        variables = thread_caps(name, job.config)
        if not (reserved or gpus.cuda_devices(job.config, name)):
            variables |= NO_GPU
        own = gpus.on_first_gpu(job.config, gpus.beyond(job.config, reserved, name))
        job = replace(job, config=own)
        return _RayRole(name, job, self._ray, actor, variables, self._is_spread, self._emit)

    def _reserve_gpus(self) -> None:
        """The roles that use a GPU share those that `fleet.resources` has not given out."""
        config = self._job.config
        present = [role for role in self._needs if self._counts[role]]
        uses = {r: gpus.use_of(config, r) for r in present if "GPU" not in self._needs[r]}
        places = {r: self._nodes_for(r, GPU=1) for r, use in uses.items() if use != "never"}
        takers = {role: nodes for role, nodes in places.items() if nodes or uses[role] == "needs"}
        share = self._gpu_share(takers)
        for role in takers:
            if not share and uses[role] == "needs":  # for which `_check_room` refuses the run
                self._needs[role]["GPU"] = 1.0
            else:
                self._needs[role]["GPU"] = share
        for role in present:
            if keys := gpus.beyond(config, self._needs[role].get("GPU", 0), role):
                text = f"Ray chooses the {role}'s GPU, whichever number {', '.join(keys)} names"
                self._emit(events.Notice(text))

    def _gpu_share(self, takers: dict[str, list[Any]]) -> float:
        """The part of a GPU for each process of these roles, given the nodes that each can use."""
        counts = self._counts
        stated = sum(counts[role] * needs.get("GPU", 0) for role, needs in self._needs.items())
        left = self._ray.cluster_resources().get("GPU", 0) - math.ceil(stated)
        share = gpus.share(left, sum(counts[role] for role in takers))
        for nodes in takers.values():
            if nodes:  # the roles that can run nowhere else must all fit on these
                confined = sum(counts[r] for r, own in takers.items() if _ids(own) <= _ids(nodes))
                cards = sum(node["Resources"]["GPU"] for node in nodes)
                share = min(share, gpus.share(cards, confined))
        return share

    def _nodes_for(self, role: str, **more: float) -> list[Any]:
        """A role at the run's folder gets one: this if it can be, as it is stopped the last."""
        needs = self._needs[role] | more
        if role not in _AT_THE_FOLDER:
            return [node for node in self._nodes if _fits(needs, node)]
        nodes = [node for node in nodes_with(self._ray, self._job.run) if _fits(needs, node)]
        return sorted(nodes, key=lambda n: (not _is_here(n["NodeManagerAddress"]), n["NodeID"]))[:1]

    def _node_for(self, role: str) -> Any:
        nodes = self._nodes_for(role)
        if not nodes:
            raise InputError(
                f"no node of the cluster both sees {self._job.run.path.resolve()} and has the "
                f"{role}'s resources; put --out on a shared file system, or start the run on that "
                "node"
            )
        return nodes[0]

    def _check_room(self) -> None:
        total = Counter[str]()
        for role, count in self._counts.items():
            if count and not any(_fits(self._needs[role], node) for node in self._nodes):
                raise InputError(
                    f"no node of the cluster has {_listed(self._needs[role])}; "
                    f"change fleet.resources.{role}"
                )
            for name, amount in self._needs[role].items():
                total[name] += count * amount
        room = self._ray.cluster_resources()
        short = {k: amount for k, amount in total.items() if round(amount, 4) > room.get(k, 0)}
        if short:
            raise InputError(
                f"the roles need {_listed(short)}, and the cluster has less; lower "
                "async.rollout_workers or fleet.resources"
            )


class RoleActor:
    """The actor. If it dies, its role sees the launcher hang up, and ends."""

    def start(self, name: str, variables: dict[str, str], is_spread: bool, lock: str) -> str:
        """The role holds the file `lock`, if there is one, from when its predecessor has let go."""
        import ray

        self._socket, theirs = socket.socketpair()
        node = {NODE_VARIABLE: ray.util.get_node_ip_address()} if is_spread else {}
        with theirs, contextlib.ExitStack() as stack:
            passed = {"launcher": theirs.fileno()}
            if lock:
                passed["lock"] = stack.enter_context(open(lock, "ab")).fileno()
                fcntl.flock(passed["lock"], fcntl.LOCK_EX)
            self._process = start_child(name, passed, variables | node, True)
        context = ray.get_runtime_context()
        cards = "".join(f", GPU {card}" for card in context.get_accelerator_ids().get("GPU", ()))
        return f"{socket.gethostname()}, node {context.get_node_id()[:8]}{cards}"

    def terminate(self) -> None:
        self._process.terminate()

    def send(self, data: bytes) -> None:
        """No data hangs up."""
        with contextlib.suppress(OSError):
            if data:
                self._socket.sendall(data)
            else:
                self._socket.shutdown(socket.SHUT_WR)

    def receive(self) -> bytes | int:
        """The role's next bytes, or at the end its exit status."""
        with contextlib.suppress(OSError):
            if data := self._socket.recv(1 << 20):
                return data
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return self._process.returncode or 0


class _RayRole(RoleProcess):
    """Two threads carry its channel's bytes to the actor and back."""

    _thread: threading.Thread

    def __init__(
        self,
        name: str,
        job: Job,
        ray: Any,
        actor: Any,
        variables: dict[str, str],
        is_spread: bool,
        emit: Emit,
    ) -> None:
        theirs = self._open(name)
        self._variables = variables
        self._has_started = False
        self._lock = str(job.run.learner_lock.resolve()) if name == "learner" else ""
        self._ray = ray
        self._actor = actor
        self._exit = "its node or its actor was lost"
        self._thread = threading.Thread(target=self._pass_on, args=(job, theirs, is_spread, emit))
        self._thread.daemon = True
        self._thread.start()
        self.channel.send(job_record(replace(job, run=RunFolder(job.run.path.resolve()))))

    def terminate(self) -> None:
        with contextlib.suppress(Exception):
            self._actor.terminate.remote()

    def wait(self, until: float) -> None:
        """A learner may outlive Ray, and then only its lock shows that it is still saving."""
        if not self._has_started:
            return
        super().wait(until)
        if self._lock:
            with contextlib.suppress(OSError), open(self._lock, "ab") as file:
                while not try_lock(file.fileno()) and time.monotonic() < until:
                    time.sleep(0.05)

    def end(self) -> None:
        """Its threads end too, for Ray exits the process if one calls it during its shutdown."""
        super().end()
        with contextlib.suppress(Exception):
            self._ray.kill(self._actor)
        self._thread.join(_KILLING_SEC)

    def _cause(self) -> str:
        return self._exit

    def _pass_on(self, job: Job, end: socket.socket, is_spread: bool, emit: Emit) -> None:
        ray = self._ray
        actor = self._actor
        label = job.robot_name or self.name

        def forward() -> None:
            with contextlib.suppress(Exception):
                while data := end.recv(1 << 20):
                    ray.get(actor.send.remote(data))
                actor.send.remote(b"")

        def await_forwarding() -> None:
            if forwarding.is_alive():
                forwarding.join()

        forwarding = threading.Thread(target=forward, daemon=True)
        with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
            stack.enter_context(end)
            stack.callback(await_forwarding)
            stack.callback(end.shutdown, socket.SHUT_RDWR)  # even while `forward` is reading
            started = actor.start.remote(self.name, self._variables, is_spread, self._lock)
            if not ray.wait([started], timeout=_PLACING_SEC)[0]:
                emit(events.Warning(f"{label} is waiting for the cluster to have room"))
            emit(events.Notice(f"{label} runs on {ray.get(started)}"))
            self._has_started = True
            forwarding.start()
            received = ray.get(actor.receive.remote())
            while isinstance(received, bytes):
                end.sendall(received)
                received = ray.get(actor.receive.remote())
            self._exit = exit_cause(received)


def _run_id_at(path: str) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        return RunFolder(Path(path)).id
    return None


def _on(ray: Any, node: Any) -> Any:
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


def _ids(nodes: list[Any]) -> set[str]:
    return {node["NodeID"] for node in nodes}


def _fits(needs: dict[str, float], node: Any) -> bool:
    return all(node["Resources"].get(name, 0) >= amount for name, amount in needs.items())


def _listed(resources: dict[str, Any]) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in resources.items() if amount)


def _is_here(address: str) -> bool:
    try:
        socket.create_server((address, 0)).close()
    except OSError:
        return False
    return True
