"""Placing role processes on a Ray cluster.

An actor starts the role as a process of its own, and passes the bytes of its launcher's channel on.
Observations, chunks, episodes and heads never go through Ray.
"""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from smoothrl.core import events
from smoothrl.core.errors import InputError, describe
from smoothrl.core.events import Emit
from smoothrl.core.imports import optional
from smoothrl.launch.realtime import thread_caps
from smoothrl.launch.role_process import RoleProcess, exit_cause, start_child
from smoothrl.launch.roles import NODE_VARIABLE
from smoothrl.robot.job import Job
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport import access

_CPU = 0.25  # by default, so that a small cluster can hold every role
_PLACING_SEC = 30.0


def connect(address: str) -> Any:
    """`local` starts a cluster of one node, on loopback."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # its switch for loopback, anywhere
    ray = optional("ray", "--ray", "ray")
    if parts := urlsplit(f"//{address}") if address not in ("local", "auto") else None:
        try:  # Ray itself would try for many minutes
            socket.create_connection((parts.hostname, parts.port or 0), 5).close()
        except (OSError, ValueError) as error:
            raise InputError(
                f"--ray: cannot reach {address} ({error}); give the head node's HOST:PORT"
            ) from None
    local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    own = local if address == "local" else {}
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except Exception as error:
        raise InputError(f"--ray: cannot join {address}: {describe(error)[:300]}") from error
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
    return ray


def nodes_with(ray: Any, run: RunFolder) -> list[Any]:
    """Those that see this very folder, at its path."""
    look, nodes = ray.remote(num_cpus=0)(_run_id_at), [n for n in ray.nodes() if n["Alive"]]
    path = str(run.path.resolve())
    found = ray.get([look.options(scheduling_strategy=_on(ray, n)).remote(path) for n in nodes])
    return [node for node, run_id in zip(nodes, found, strict=True) if run_id == run.id]


def options_for(resources: dict[str, float]) -> dict[str, Any]:
    rest = dict(resources)
    named = {"num_cpus": rest.pop("CPU", 0), "num_gpus": rest.pop("GPU", 0)}
    return {**named, "memory": rest.pop("memory", None), "resources": rest}


class Cluster:
    def __init__(self, address: str, job: Job, emit: Emit) -> None:
        self._ray, self._job, self._emit = connect(address), job, emit
        self._host = self._ray.remote(max_concurrency=2)(RoleActor)
        config = job.config
        devices = {"learner": config.train.device, "inference": config.model.device}
        self._needs = {
            role: {"CPU": _CPU, "GPU": float("cuda" in devices.get(role, "")), **stated}
            for role, stated in config.fleet.resources
        } | {"reward": {"CPU": _CPU}}
        self._nodes = [node for node in self._ray.nodes() if node["Alive"]]
        self._is_spread = not all(_is_here(node["NodeManagerAddress"]) for node in self._nodes)

    def __enter__(self) -> "Cluster":
        try:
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
        if access.is_loopback(host := urlsplit(url).hostname or ""):
            raise InputError(
                "the cluster has other machines, whose workers must reach the learner; set "
                "control.host to this machine's address on the cluster's network"
            )
        is_any = host in ("0.0.0.0", "::")
        here = self._ray.util.get_node_ip_address()
        return f"{urlsplit(url).scheme}://{here}:{urlsplit(url).port}" if is_any else url

    def spawn(self, name: str, job: Job) -> RoleProcess:
        strategy: Any = "SPREAD"
        if name in ("learner", "reward"):
            strategy = _on(self._ray, self._node_for(name))
        options = options_for(self._needs[name]) | {"scheduling_strategy": strategy}
        actor = self._host.options(**options).remote()
        return _RayRole(name, job, self._ray, actor, self._is_spread, self._emit)

    def _node_for(self, role: str) -> Any:
        nodes = [n for n in nodes_with(self._ray, self._job.run) if _fits(self._needs[role], n)]
        if not nodes:
            raise InputError(
                f"no node of the cluster both sees {self._job.run.path.resolve()} and has the "
                f"{role}'s resources; put --out on a shared file system, or start the run on that "
                "node"
            )
        return nodes[0]

    def _check_room(self) -> None:
        workers, total = self._job.config.async_, Counter[str]()
        counts = {"learner": 1, "worker": workers.rollout_workers, "reward": self._job.is_scored}
        counts["inference"] = workers.inference_workers * bool(workers.rollout_workers)
        for role, count in counts.items():
            if count and not any(_fits(self._needs[role], node) for node in self._nodes):
                raise InputError(
                    f"no node of the cluster has {_listed(self._needs[role])}; "
                    f"change fleet.resources.{role}"
                )
            for name, amount in self._needs[role].items():
                total[name] += count * amount  # type: ignore[assignment]
        room = self._ray.cluster_resources()
        if short := {name: amount for name, amount in total.items() if amount > room.get(name, 0)}:
            raise InputError(
                f"the roles need {_listed(short)}, and the cluster has less; lower "
                "async.rollout_workers or fleet.resources"
            )


class RoleActor:
    """The actor. If it dies, its role sees the launcher hang up, and ends."""

    def start(self, name: str, threads: dict[str, str], is_spread: bool) -> str:
        import ray

        self._socket, theirs = socket.socketpair()
        node = {NODE_VARIABLE: ray.util.get_node_ip_address()} if is_spread else {}
        with theirs:
            self._process = start_child(name, {"launcher": theirs.fileno()}, threads | node, True)
        return f"{socket.gethostname()}, node {ray.get_runtime_context().get_node_id()[:8]}"

    def send(self, data: bytes) -> None:
        """No data hangs up."""
        with contextlib.suppress(OSError):
            self._socket.sendall(data) if data else self._socket.shutdown(socket.SHUT_WR)

    def receive(self) -> bytes | int:
        """The role's next bytes, or at the end its exit status."""
        with contextlib.suppress(OSError):
            if data := self._socket.recv(1 << 20):
                return data
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return self._process.returncode or 0


class _RayRole(RoleProcess):
    def __init__(self, name: str, job: Job, ray: Any, actor: Any, is_spread: bool, emit: Emit):
        theirs = self._open(name)
        self._ray, self._actor, self._exit = ray, actor, "its node or its actor was lost"
        self._thread = threading.Thread(target=self._pass_on, args=(job, theirs, is_spread, emit))
        self._thread.daemon = True
        self._thread.start()
        self.channel.send(replace(job, run=RunFolder(job.run.path.resolve())).to_message())

    def end(self) -> None:
        super().end()
        with contextlib.suppress(Exception):
            self._ray.kill(self._actor)

    def _cause(self) -> str:
        return self._exit

    def _pass_on(self, job: Job, end: socket.socket, is_spread: bool, emit: Emit) -> None:
        ray, actor, label = self._ray, self._actor, job.robot or self.name

        def forward() -> None:
            with contextlib.suppress(Exception):
                while data := end.recv(1 << 20):
                    ray.get(actor.send.remote(data))
                actor.send.remote(b"")

        with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
            stack.enter_context(end)
            stack.callback(end.shutdown, socket.SHUT_RDWR)  # even while `forward` is reading
            started = actor.start.remote(self.name, thread_caps(self.name, job.config), is_spread)
            if not ray.wait([started], timeout=_PLACING_SEC)[0]:
                emit(events.Warning(f"{label} is waiting for the cluster to have room"))
            emit(events.Notice(f"{label} runs on {ray.get(started)}"))
            threading.Thread(target=forward, daemon=True).start()
            while isinstance(data := ray.get(actor.receive.remote()), bytes):
                end.sendall(data)
            self._exit = exit_cause(data)


def _run_id_at(path: str) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        return RunFolder(Path(path)).id
    return None


def _on(ray: Any, node: Any) -> Any:
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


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
