"""The real-time settings of a role's process. One that the system refuses is a warning."""

import os
import sys
from collections.abc import Callable

from smoothrl.config.schema import Config

_SWITCH_SHARE = 0.1  # of a period, for which another thread may keep the interpreter
# The loop gives the interpreter up at each of a frame's many NumPy calls, and may wait this long
# to have it back from the recorder.
_LONGEST_SWITCH_SEC = 0.0005


def settle(role: str, config: Config, warn: Callable[[str], None]) -> None:
    """Called in the role's main thread. The robot gets `realtime.cpus`, and the others the rest."""
    realtime = config.realtime
    if role == "robot" or (role == "worker" and config.timing.clock == "wall"):
        period_sec = 1 / config.timing.control_hz / config.steps_per_frame
        sys.setswitchinterval(min(_LONGEST_SWITCH_SEC, _SWITCH_SHARE * period_sec))
    if sys.platform != "linux":
        if role == "robot" and (realtime.cpus or realtime.priority):
            warn("realtime.cpus and realtime.priority need Linux, and are not in effect")
        return
    allowed = os.sched_getaffinity(0)
    wanted = set(realtime.cpus)
    if wanted and wanted <= allowed:
        others = allowed - wanted
        if role == "robot":
            _pin(wanted)
        elif others:
            _pin(others)
    if role != "robot":
        return
    if wanted - allowed:
        warn(
            f"the system refuses realtime.cpus {sorted(wanted)}, so nothing is pinned; this "
            f"process may use {sorted(allowed)}"
        )
    if realtime.priority:
        try:  # threads that it starts later, such as the recorder's, are ordinary ones
            policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
            os.sched_setscheduler(0, policy, os.sched_param(realtime.priority))
        except OSError as error:
            warn(
                f"the system refuses realtime.priority ({error.strerror}), so the loop runs at "
                "ordinary priority; give this user an rtprio limit, or CAP_SYS_NICE"
            )


def thread_caps(role: str, config: Config) -> dict[str, str]:
    """Its environment. By default a core is left free: a model on all of them stalls the rest."""
    if config.realtime.threads:
        names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        return dict.fromkeys(names, str(config.realtime.threads))
    threads = 1 if role in ("robot", "worker") else max(1, cores() - 1)
    return {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads))}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _pin(cpus: set[int]) -> None:
    if sys.platform == "linux":
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cpus)
